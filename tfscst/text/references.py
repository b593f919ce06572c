"""The images' reference captions, as token ids."""

from array import array
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import EOS, PAD, Vocabulary


class References:
    """Whole references, each ending in EOS, stored end to end.

    A word outside the vocabulary keeps an id of its own, from `len(vocabulary)` up, so that the
    reward sees the references as they were written. XE maps those ids to the unknown token.

    Args:
        captions: for each image, its captions as written.
        vocabulary: the model's words.
        like: other references, whose rare words keep their ids here.
    """

    def __init__(
        self,
        captions: Iterable[Sequence[str]],
        vocabulary: Vocabulary,
        like: "References | None" = None,
    ) -> None:
        self._rare: dict[str, int] = dict(like._rare) if like else {}
        ids, rare = vocabulary.ids, self._rare

        @cache
        def ids_of(chunk: str) -> bytes:
            found = (
                ids.get(word) or rare.setdefault(word, len(vocabulary) + len(rare))
                for word in tokenize(chunk)
            )
            return array("i", found).tobytes()

        end, tokens, counts = array("i", [EOS]).tobytes(), bytearray(), [0]
        for image in captions:
            counts.append(len(image))
            for caption in image:
                tokens += b"".join(map(ids_of, caption.split())) + end
        self.tokens = np.frombuffer(tokens, np.int32)
        self.caption_starts = np.append(0, np.flatnonzero(self.tokens == EOS) + 1)
        self.image_starts = np.cumsum(counts)
        self.lengths = np.diff(self.caption_starts)
        self.shape = (int(np.diff(self.image_starts).max()), int(self.lengths.max()))
        """The most captions of an image, and the most tokens of a caption."""

    def __len__(self) -> int:
        return len(self.image_starts) - 1

    def images_within(self, rows: int) -> int:
        """Returns how many images' padded references fit in so many rows. It is at least 1."""
        return min(len(self), max(1, rows // self.shape[0]))

    def padded(self, images: Sequence[int], shuffle_seed: Sequence[int] = ()) -> np.ndarray:
        """Returns ids [images, references, length], padded with `PAD` to `self.shape`.

        With a `shuffle_seed`, each image's references come in an order of its own.
        """
        padded = np.full((len(images), *self.shape), PAD, np.int32)
        for rows, image in zip(padded, images, strict=True):
            captions = np.arange(self.image_starts[image], self.image_starts[image + 1])
            if shuffle_seed:
                np.random.default_rng([*shuffle_seed, image]).shuffle(captions)
            for row, caption in zip(rows, captions, strict=False):
                start, length = self.caption_starts[caption], self.lengths[caption]
                row[:length] = self.tokens[start : start + length]
        return padded
