"""The images' captions as token ids: targets for the decoder, and references for the reward."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tfscst.text.tokenizer import SpecialTokens, Tokenizer
from tfscst.text.vocabulary import WORD_TOKENS, Vocabulary, encode_words

# An image is outsized if its number of captions, or of tokens in a caption, is above both the limit
# here and `_GROWTH` times the median image's.
_ALWAYS_USUAL_CAPTIONS = 8
_ALWAYS_USUAL_TOKENS = 64
_GROWTH = 4


class SizeGroup(NamedTuple):
    """Images whose captions are alike enough in number and length to be padded to one shape."""

    images: np.ndarray
    shape: tuple[int, int]
    """Their most captions, and their most tokens in a caption."""

    def images_within(self, rows: int) -> int:
        """Returns how many images' padded captions fit in so many rows. It is at least 1."""
        return min(len(self.images), max(1, rows // self.shape[0]))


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
        # Arrays take far less memory than lists of integers.
        tokens = array("i")
        caption_starts = array("q", [0])
        image_starts = array("q", [0])
        for of_image in captions:
            for caption in of_image:
                tokens.extend(encode(caption))
                tokens.append(special_tokens.eos)
                caption_starts.append(len(tokens))
            image_starts.append(len(caption_starts) - 1)
        self._pad = special_tokens.pad
        self.tokens = np.asarray(tokens)
        self.caption_starts = np.array(caption_starts)
        self.image_starts = np.array(image_starts)
        self.lengths = np.diff(self.caption_starts)
        self.shape = (int(np.diff(self.image_starts).max()), int(self.lengths.max()))

    def __len__(self) -> int:
        """Returns the number of images."""
        return len(self.image_starts) - 1

    @cached_property
    def groups(self) -> list[SizeGroup]:
        """The images by size: first the usual ones, which are often all, and then the outsized."""
        counts = np.diff(self.image_starts)
        lengths = self._padded_lengths()
        by_count = _size_class(counts, _ALWAYS_USUAL_CAPTIONS)
        by_length = _size_class(lengths, _ALWAYS_USUAL_TOKENS)
        classes = np.column_stack([by_count, by_length])
        groups = []
        for size_class in np.unique(classes, axis=0):
            images = np.flatnonzero((classes == size_class).all(axis=1))
            shape = (int(counts[images].max()), int(lengths[images].max()))
            groups.append(SizeGroup(images, shape))
        return groups

    @cached_property
    def longest(self) -> np.ndarray:
        """The number of tokens in each image's longest caption."""
        return np.maximum.reduceat(self.lengths, self.image_starts[:-1])

    def _padded_lengths(self) -> np.ndarray:
        """Returns the number of positions that each image's captions need."""
        return self.longest

    def padded(self, images: Sequence[int], shuffle_seed: Sequence[int] = ()) -> np.ndarray:
        """Returns the ids of the given images' captions: [images, *self.shape], with padding.

        With a `shuffle_seed`, each image's captions come in a random order of its own.
        """
        return self.with_mask(images, shuffle_seed)[0]

    def with_mask(
        self,
        images: Sequence[int],
        shuffle_seed: Sequence[int] = (),
        shape: tuple[int, int] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `padded` does, and a mask of the same shape that is false for padding.

        With a `shape`, the captions and tokens that do not fit in it are left out.
        """
        rows, positions = shape or self.shape
        ids = np.full((len(images), rows, positions), self._pad, np.int32)
        mask = np.zeros(ids.shape, bool)
        for index, image in enumerate(images):
            captions = np.arange(self.image_starts[image], self.image_starts[image + 1])
            if shuffle_seed:
                np.random.default_rng([*shuffle_seed, image]).shuffle(captions)
            for row, caption in enumerate(captions[:rows]):
                start = self.caption_starts[caption]
                length = min(self.lengths[caption], positions)
                ids[index, row, :length] = self.tokens[start : start + length]
                mask[index, row, :length] = True
        return ids, mask


def _size_class(sizes: np.ndarray, always_usual: int) -> np.ndarray:
    """Returns 0 for each usual size, and 1 more each time that a size is `_GROWTH` times larger."""
    usual = max(always_usual, _GROWTH * np.median(sizes))
    return np.ceil(np.log(np.maximum(sizes / usual, 1)) / np.log(_GROWTH))


class Targets(EncodedCaptions):
    """The captions in the decoder's own tokens, which cross-entropy teaches it to write."""

    def __init__(self, captions: Iterable[Sequence[str]], tokenizer: Tokenizer) -> None:
        super().__init__(captions, tokenizer.encode, tokenizer.special_tokens)

    def _padded_lengths(self) -> np.ndarray:
        # Objectives cut targets at their `max_length`, so long ones need no group of their own.
        return np.full(len(self), self.shape[1])


class References(EncodedCaptions):
    """The captions as ids of the scorer's words, which rewards compare a sample with.

    A word outside the vocabulary keeps an id of its own, from `len(vocabulary)` up, so that the
    reward sees the references as they were written.

    Args:
        captions: for each image, its captions as written.
        vocabulary: the model's words.
        like: other references with this vocabulary, whose rare words keep their ids here.

    Example:
        >>> vocabulary = tfscst.Vocabulary(["a", "door"])
        >>> references = tfscst.References([["A door.", "A red door."]], vocabulary)
        >>> references.padded([0]).tolist()  # 2 is EOS, 0 is padding, and 6 is "red"
        [[[4, 5, 2, 0], [4, 6, 5, 2]]]
    """

    def __init__(
        self,
        captions: Iterable[Sequence[str]],
        vocabulary: Vocabulary,
        like: "References | None" = None,
    ) -> None:
        # The ids of the vocabulary's words, and then those of the rare words.
        self._ids: dict[str, int] = dict(like._ids if like else vocabulary.ids)
        self._num_ids: int = like._num_ids if like else len(vocabulary)
        encode = partial(encode_words, id_of=self._lasting_id, ids_by_chunk={})
        super().__init__(captions, encode, WORD_TOKENS)

    def ids_of(self, words: Iterable[str]) -> list[int]:
        """Returns the ids of any caption's words. A word that no reference has gets a new one."""
        new: dict[str, int] = {}
        return [
            self._ids.get(word) or new.setdefault(word, self._num_ids + len(new)) for word in words
        ]

    def _lasting_id(self, word: str) -> int:
        """Returns a reference word's id. A rare word keeps the one that it first gets."""
        if word not in self._ids:
            self._ids[word] = self._num_ids
            self._num_ids += 1
        return self._ids[word]
