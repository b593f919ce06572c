"""Rewards that read text, and so run in Python: METEOR, and users' own."""

import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfscst.models.tensors import Batch
from tfscst.support.errors import RewardError
from tfscst.text.characters import join_characters
from tfscst.text.treebank import tokenize
from tfscst.training.rewards.base import GeneratedCaption, Reward, RewardContext

_EOS_WORD = "endofcaption"  # METEOR would split `<eos>` into three words


@dataclass
class MeteorReward(Reward):
    """Sentence METEOR. `eos` says whether EOS counts as a word."""

    eos: bool = True

    def setup(self, context: RewardContext) -> None:
        self._meteor = context.meteor

    def score(self, captions: Sequence[GeneratedCaption]) -> ArrayLike:
        ending = [_EOS_WORD] if self.eos else []
        pairs = []
        for caption in captions:
            words = caption.words + ending if caption.has_eos else caption.words
            references = [" ".join(tokenize(text) + ending) for text in caption.photo.references]
            pairs.append((" ".join(words), references))
        return self._meteor.scores(pairs).of_sentences


@dataclass
class FunctionReward(Reward):
    """A user's function of three lists, as docs/python.md describes it."""

    function: Callable[..., ArrayLike]
    options: Mapping[str, object]

    def score(self, captions: Sequence[GeneratedCaption]) -> ArrayLike:
        texts = [join_characters(" ".join(caption.words)) for caption in captions]
        references = [list(caption.photo.references) for caption in captions]
        images = [str(caption.photo.path) for caption in captions]
        return self.function(texts, references, images, **self.options)


class OnText:
    """Gives a `Reward` the text of a batch's ids. Its faults become `RewardError`s.

    Args:
        name: what messages call the reward.
    """

    runs_on_host = True

    def __init__(self, reward: Reward, name: str, context: RewardContext) -> None:
        self._reward = reward
        self._name = name
        self._tokenizer = context.tokenizer
        self._photos = [*context.training, *context.validation]

    def __call__(self, ids: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Maps ids [images, rows, positions] to rewards [images, rows], scoring repeats once."""
        images, rows, positions = ids.shape
        example_ids = np.repeat(batch["example_id"], rows)
        table = np.column_stack([example_ids, np.reshape(ids, (-1, positions))])
        distinct, places = np.unique(table, axis=0, return_inverse=True)
        captions = [
            GeneratedCaption(
                text=self._tokenizer.decode(tokens),
                words=self._tokenizer.scorer_words(tokens),
                has_eos=self._tokenizer.special_tokens.eos in tokens,
                photo=self._photos[example_id],
            )
            for example_id, *tokens in distinct.tolist()
        ]
        with naming_failures(self._name):
            result = self._reward.score(captions)
        return tf.constant(self._checked(result, captions)[places.reshape(images, rows)])

    def _checked(self, result: ArrayLike, captions: Sequence[GeneratedCaption]) -> np.ndarray:
        """Returns the result as a finite float32 for each caption, or says why it is not that."""
        returned = f"The reward {self._name} returned"
        try:
            with np.errstate(over="ignore"):
                values = np.asarray(result, np.float32)
        except Exception:  # each library's arrays raise errors of their own
            values = None
        if values is None or values.ndim == 0:
            raise RewardError(f"{returned} {reprlib.repr(result)}, not a number for each caption.")
        if values.shape != (len(captions),):
            shape = "×".join(map(str, values.shape))
            raise RewardError(f"{returned} {shape} values for {len(captions)} captions.")
        for value, caption in zip(values, captions, strict=True):
            if not np.isfinite(value):
                shown = "NaN" if np.isnan(value) else value
                raise RewardError(
                    f"{returned} {shown} for '{caption.text}', of {caption.photo.path}."
                )
        return values


@contextmanager
def naming_failures(name: str) -> Iterator[None]:
    """Turns whatever a reward's code raises into a `RewardError` that says where it did so."""
    try:
        yield
    except RewardError:
        raise
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise RewardError(
            f"The reward {name} raised {type(error).__name__}: {error} "
            f"({place.filename}, line {place.lineno})."
        ) from error
