"""Batched beam search, as in the SCST paper's supplement. A width of 1 is greedy decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfscst.config.decoding import PRUNING_MARGIN, DecodingSettings
from tfscst.decoding.loop import Choice, Strategy, decode
from tfscst.decoding.processors import LogitProcessor, ban_and_scale, process
from tfscst.models.captions import Captions, mask_through_eos
from tfscst.models.decoder import Decoder, encode
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import IMPOSSIBLE, Batch, Nest


class Hypotheses(NamedTuple):
    """Some captions of each image, with their scores."""

    ids: tf.Tensor
    """[images, captions, positions], padded after EOS."""
    scores: tf.Tensor
    """Summed log probabilities, including EOS: [images, captions]. An empty place has -1e9."""


def beam_search(
    decoder: Decoder,
    batch: Batch,
    width: int,
    max_length: int,
    top: int = 1,
    margin: float = PRUNING_MARGIN,
) -> Hypotheses:
    """Returns each image's `top` captions, best first. Unfinished ones rank after finished ones.

    Args:
        batch: the images' features, as for `Captioner`.
        margin: drop hypotheses this far below the best partial one in log probability.
    """
    settings = DecodingSettings(max_length, width, top, margin)
    best = search(decoder.make_stepper(encode(decoder, batch)), settings)
    return Hypotheses(best.ids, best.log_probability)


def search(
    stepper: Stepper, settings: DecodingSettings, processors: Sequence[LogitProcessor] = ()
) -> Captions:
    """Returns each image's best captions, best first. An empty place has a mask of zeros."""
    tokens, top = stepper.special_tokens, settings.top
    beam, _ = decode(stepper, _BeamSearch(settings, (ban_and_scale(tokens), *processors)))
    # The finished ones are sorted, so putting the empty places last is all that is left.
    both = _join(beam.finished, _best(beam.partial, top))
    places = tf.range(2 * top) + tf.where(_is_real(both.scores), 0, 2 * top)
    ids, scores = _take(both, tf.math.top_k(-places, top).indices)
    mask = tf.where(_is_real(scores)[..., None], mask_through_eos(ids, tokens.eos), 0.0)
    return Captions(ids, mask, scores)


class _Beam(NamedTuple):
    partial: Hypotheses
    finished: Hypotheses


class _BeamSearch(Strategy):
    def __init__(self, settings: DecodingSettings, processors: Sequence[LogitProcessor]) -> None:
        self.rows, self.max_length = settings.beam, settings.max_length
        self._settings, self._processors = settings, processors

    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> _Beam:
        def empty(count: int) -> Hypotheses:
            ids = tf.fill([images, count, self.max_length], stepper.special_tokens.pad)
            return Hypotheses(ids, tf.fill([images, count], IMPOSSIBLE))

        ids, scores = empty(self.rows)
        root = Hypotheses(ids, tf.where(tf.range(self.rows) > 0, scores, 0.0))
        return _Beam(root, empty(self._settings.top))

    def live(self, search: _Beam) -> tf.Tensor:
        # Scores only fall, so an image is settled once no partial caption leads its last result.
        leads = search.partial.scores > search.finished.scores[:, -1:]
        return _is_real(search.partial.scores) & tf.reduce_any(leads, axis=1, keepdims=True)

    def choose(
        self, stepper: Stepper, position: tf.Tensor, state: Nest, output: Nest, search: _Beam
    ) -> Choice:
        logits = stepper.logits(output, None, self.live(search))
        logits = process(self._processors, logits, search.partial.ids, position)
        scores, parents, chosen = self._best_extensions(search.partial.scores, logits)
        ids = _take(search.partial.ids, parents)
        ids = tf.where(tf.equal(tf.range(self.max_length), position), chosen[:, :, None], ids)

        ended = tf.equal(chosen, stepper.special_tokens.eos)
        best_partial = tf.reduce_max(tf.where(ended, IMPOSSIBLE, scores), axis=1, keepdims=True)
        kept = _is_real(scores) & (scores >= best_partial - self._settings.margin)
        partial = Hypotheses(ids, tf.where(kept & ~ended, scores, IMPOSSIBLE))
        just_finished = Hypotheses(ids, tf.where(kept & ended, scores, IMPOSSIBLE))
        search = _Beam(partial, _best(_join(search.finished, just_finished), self._settings.top))
        chosen = tf.where(self.live(search), chosen, stepper.special_tokens.pad)
        return Choice(chosen, state if self.rows == 1 else _take(state, parents), search)

    def _best_extensions(
        self, scores: tf.Tensor, logits: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the score, the parent's row and the token of each new row: [images, rows]."""
        # Only a row's best few tokens can enter the beam. A slice of `best` would make XLA sort.
        vocab_size = logits.shape[-1]
        few, logits = min(self.rows, vocab_size), tf.reshape(logits, [-1, vocab_size])
        best, candidates = tf.math.top_k(logits, few)
        log_probs = best - tf.reduce_logsumexp(logits, axis=-1, keepdims=True)
        extended = tf.reshape(tf.reshape(scores, [-1, 1]) + log_probs, [-1, self.rows * few])
        scores, choice = tf.math.top_k(extended, self.rows)
        return scores, choice // few, _take(tf.reshape(candidates, [-1, self.rows * few]), choice)


def _is_real(scores: tf.Tensor) -> tf.Tensor:
    return scores > IMPOSSIBLE / 2


def _take(tensors: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows, batch_dims=1), tensors)


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return tf.nest.map_structure(lambda *both: tf.concat(both, axis=1), first, second)


def _best(hypotheses: Hypotheses, count: int) -> Hypotheses:
    return _take(hypotheses, tf.math.top_k(hypotheses.scores, count).indices)
