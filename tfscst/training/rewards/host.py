"""Rewards that read text, and so run on the host: METEOR, and users' own functions."""

import reprlib
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.data.examples import Example
from tfscst.support.errors import RewardError
from tfscst.text.characters import join_characters
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.tokenizer import Tokenizer
from tfscst.text.treebank import tokenize

_EOS_WORD = "endofcaption"  # METEOR would split `<eos>` into three words


class Written(NamedTuple):
    """A generated caption, with the example whose image it describes."""

    words: list[str]
    """The scorer's words, whatever tokens the decoder wrote."""
    has_eos: bool
    example: Example

    @property
    def text(self) -> str:
        return join_characters(" ".join(self.words))


@dataclass
class HostReward(ABC):
    """A reward that decodes captions to text, and so must be called eagerly.

    Args:
        examples: the images, which `batch["example_id"]` indexes.
    """

    tokenizer: Tokenizer
    examples: Sequence[Example]
    runs_on_host = True

    def __call__(self, captions: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Maps ids [images, rows, positions] to rewards [images, rows], scoring repeats once."""
        images, rows, positions = captions.shape
        owners = np.repeat(batch["example_id"], rows)
        table = np.column_stack([owners, np.reshape(captions, (-1, positions))])
        distinct, places = np.unique(table, axis=0, return_inverse=True)
        eos = self.tokenizer.special_tokens.eos
        written = [
            Written(self.tokenizer.scorer_words(ids), eos in ids, self.examples[owner])
            for owner, *ids in distinct.tolist()
        ]
        return tf.constant(self.score(written)[places.reshape(images, rows)], tf.float32)

    @abstractmethod
    def score(self, captions: Sequence[Written]) -> np.ndarray:
        """Returns one reward for each caption."""


@dataclass
class MeteorReward(HostReward):
    """Sentence METEOR. `eos` says whether EOS counts as a word."""

    meteor: Meteor
    eos: bool

    def score(self, captions: Sequence[Written]) -> np.ndarray:
        end = [_EOS_WORD] * self.eos
        pairs = [
            (
                " ".join([*words, *end * has_eos]),
                [" ".join(tokenize(reference) + end) for reference in example.captions],
            )
            for words, has_eos, example in captions
        ]
        return np.array(self.meteor.scores(pairs).of_sentences)


@dataclass
class FunctionReward(HostReward):
    """A user's function, as docs/extending.md describes it. Its faults become `RewardError`s."""

    function: Callable[[list[str], list[list[str]], list[str]], Any]
    name: str

    def score(self, captions: Sequence[Written]) -> np.ndarray:
        texts = [caption.text for caption in captions]
        references = [list(caption.example.captions) for caption in captions]
        photos = [str(caption.example.photo) for caption in captions]
        try:
            result = self.function(texts, references, photos)
        except (Exception, SystemExit) as error:  # a user's function may raise anything
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise self._error(
                f"raised {type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
            ) from error
        try:
            with np.errstate(over="ignore"):
                values = np.asarray(result, np.float32)
        except Exception:  # each library's arrays raise errors of their own
            values = np.empty((), np.float32)
        if values.ndim == 0:
            raise self._error(f"returned {reprlib.repr(result)}, not a number for each caption")
        if values.shape != (len(captions),):
            shape = "×".join(map(str, values.shape))
            raise self._error(f"returned {shape} values for {len(captions)} captions")
        for value, text, photo in zip(values, texts, photos, strict=True):
            if not np.isfinite(value):
                shown = "NaN" if np.isnan(value) else value
                raise self._error(f"returned {shown} for '{text}', of {photo}")
        return values

    def _error(self, what: str) -> RewardError:
        return RewardError(f"The reward {self.name} {what}.")
