"""The images' captions as token ids: targets for the decoder, and references for the reward."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from tfscst.text.tokenizer import SpecialTokens, Tokenizer
from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import WORD_TOKENS, Vocabulary


class EncodedCaptions:
    """Each image's captions as ids, stored end to end. Every caption is whole and ends in EOS.

    Attributes:
        tokens: all of the ids.
        caption_starts: where each caption starts in `tokens`, and then where the last one ends.
        image_starts: the index of each image's first caption, and then the number of captions.
        lengths: each caption's number of tokens, including EOS.
        shape: the most captions of an image, and the most tokens of a caption.
    """

    def __init__(
        self,
        captions: Iterable[Sequence[str]],
        encode: Callable[[str], Iterable[int]],
        special_tokens: SpecialTokens,
    ) -> None:
        tokens, caption_starts, image_starts = array("i"), array("q", [0]), array("q", [0])
        for of_image in captions:
            for caption in of_image:
                tokens.extend(encode(caption))
                tokens.append(special_tokens.eos)
                caption_starts.append(len(tokens))
            image_starts.append(len(caption_starts) - 1)
        self._pad = special_tokens.pad
        self.tokens = np.asarray(tokens)
        self.caption_starts, self.image_starts = np.array(caption_starts), np.array(image_starts)
        self.lengths = np.diff(self.caption_starts)
        self.shape = (int(np.diff(self.image_starts).max()), int(self.lengths.max()))

    def __len__(self) -> int:
        """Returns the number of images."""
        return len(self.image_starts) - 1

    def images_within(self, rows: int) -> int:
        """Returns how many images' padded captions fit in so many rows. It is at least 1."""
        return min(len(self), max(1, rows // self.shape[0]))

    def padded(self, images: Sequence[int], shuffle_seed: Sequence[int] = ()) -> np.ndarray:
        """Returns the ids of the given images' captions: [images, *self.shape], with padding.

        With a `shuffle_seed`, each image's captions come in a random order of its own.
        """
        return self.with_mask(images, shuffle_seed)[0]

    def with_mask(
        self, images: Sequence[int], shuffle_seed: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `padded` does, and a mask of the same shape that is false for padding."""
        ids = np.full((len(images), *self.shape), self._pad, np.int32)
        mask = np.zeros(ids.shape, bool)
        for index, image in enumerate(images):
            captions = np.arange(self.image_starts[image], self.image_starts[image + 1])
            if shuffle_seed:
                np.random.default_rng([*shuffle_seed, image]).shuffle(captions)
            for row, caption in enumerate(captions):
                start, length = self.caption_starts[caption], self.lengths[caption]
                ids[index, row, :length] = self.tokens[start : start + length]
                mask[index, row, :length] = True
        return ids, mask


class Targets(EncodedCaptions):
    """The captions in the decoder's own tokens, which cross-entropy teaches it to write."""

    def __init__(self, captions: Iterable[Sequence[str]], tokenizer: Tokenizer) -> None:
        super().__init__(captions, tokenizer.encode, tokenizer.special_tokens)


class References(EncodedCaptions):
    """The captions as ids of the scorer's words, which rewards compare a sample with.

    A word outside the vocabulary keeps an id of its own, from `len(vocabulary)` up, so that the
    reward sees the references as they were written.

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
        def encode_chunk(chunk: str) -> list[int]:
            return [
                ids.get(word) or rare.setdefault(word, len(vocabulary) + len(rare))
                for word in tokenize(chunk)
            ]

        def encode(caption: str) -> list[int]:
            return [token for chunk in caption.split() for token in encode_chunk(chunk)]

        self._vocabulary = vocabulary
        super().__init__(captions, encode, WORD_TOKENS)

    def ids_of(self, words: Iterable[str]) -> list[int]:
        """Returns the ids of any caption's words. A word that no reference has gets a new one."""
        known, new = self._vocabulary.ids, dict[str, int]()
        first_new = len(self._vocabulary) + len(self._rare)
        return [
            known.get(word) or self._rare.get(word) or new.setdefault(word, first_new + len(new))
            for word in words
        ]
