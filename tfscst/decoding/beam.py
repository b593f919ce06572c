"""Batched beam search, as in the SCST paper's supplement. A width of 1 is greedy decoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfscst.decoding.distinct_words import embed_distinct
from tfscst.decoding.live_rows import LiveRows
from tfscst.decoding.loop import FREE, IMPOSSIBLE, Strategy, decode, without_banned
from tfscst.models.decoder import Decoder, Nest, Step
from tfscst.models.recurrent.products import intercepted
from tfscst.text.vocabulary import EOS, PAD

PRUNING_MARGIN = 5.0


class Hypotheses(NamedTuple):
    ids: tf.Tensor
    """[images, n, positions], `PAD` after EOS."""
    scores: tf.Tensor
    """[images, n] summed log probabilities, EOS included; `IMPOSSIBLE` marks an empty place."""


class _Search(NamedTuple):
    partial: Hypotheses
    finished: Hypotheses


def beam_search(
    decoder: Decoder,
    batch: Mapping[str, tf.Tensor],
    width: int,
    max_length: int,
    top: int = 1,
    margin: float = PRUNING_MARGIN,
) -> Hypotheses:
    """Returns each image's `top` captions, best first. Unfinished ones rank after finished ones.

    Args:
        margin: drop hypotheses this far below the best partial one in log probability.
    """
    if not 1 <= top <= width:
        raise ValueError(f"top is {top}, but must be from 1 to the beam's width, {width}.")
    return search_from(decoder, *decoder.begin(batch), Beam(width, max_length, top, margin))


def search_from(decoder: Decoder, image: Nest, state: Nest, beam: "Beam") -> Hypotheses:
    search, _ = decode(decoder, image, state, beam)
    top = beam.top
    # The finished ones are sorted, so putting the empty places last is all that is left.
    both = _join(search.finished, _best(search.partial, top))
    places = tf.range(2 * top) + tf.where(is_real(both.scores), 0, 2 * top)
    return _take(both, tf.math.top_k(-places, top).indices)


@dataclass
class Beam(Strategy):
    rows: int
    length: int
    top: int = 1
    margin: float = PRUNING_MARGIN
    forced: tf.Tensor | None = None
    """[positions, images, 1]: the words that every hypothesis takes, or `FREE`."""

    def begin(self, decoder: Decoder, images: tf.Tensor | int) -> _Search:
        def empty(count: int) -> Hypotheses:
            ids = tf.fill([images, count, self.length], PAD)
            return Hypotheses(ids, tf.fill([images, count], IMPOSSIBLE))

        ids, scores = empty(self.rows)
        root = Hypotheses(ids, tf.where(tf.range(self.rows) > 0, scores, 0.0))
        return _Search(root, empty(self.top))

    def live(self, search: _Search) -> tf.Tensor:
        # Scores only fall, so an image is settled once no partial caption leads its last result.
        leads = search.partial.scores > search.finished.scores[:, -1:]
        return is_real(search.partial.scores) & tf.reduce_any(leads, axis=1, keepdims=True)

    def advance(
        self, decoder: Decoder, position: tf.Tensor, step: Step, search: _Search
    ) -> tuple[tf.Tensor, Nest, _Search]:
        with intercepted(LiveRows(self.live(search)).product):
            logits = without_banned(decoder.logits_with_prior(step.output, tf.ones([])))
        if self.forced is not None:
            forced = self.forced[position][..., None]
            only = tf.where(tf.equal(tf.range(decoder.words), forced), 0.0, IMPOSSIBLE)
            logits = tf.where(forced == FREE, logits, only)
        # Only a row's best few words can enter the beam. A slice of `best` would make XLA sort.
        few, logits = min(self.rows, decoder.words), tf.reshape(logits, [-1, decoder.words])
        best, candidates = tf.math.top_k(logits, few)
        log_p = best - tf.reduce_logsumexp(logits, axis=-1, keepdims=True)
        extended = tf.reshape(search.partial.scores, [-1, 1]) + log_p
        scores, choice = tf.math.top_k(tf.reshape(extended, [-1, self.rows * few]), self.rows)
        parents, words = choice // few, _take(tf.reshape(candidates, [-1, self.rows * few]), choice)
        ids = _take(search.partial.ids, parents)
        ids = tf.where(tf.equal(tf.range(self.length), position), words[:, :, None], ids)

        ended = tf.equal(words, EOS)
        best_partial = tf.reduce_max(tf.where(ended, IMPOSSIBLE, scores), axis=1, keepdims=True)
        kept = is_real(scores) & (scores >= best_partial - self.margin)
        partial = Hypotheses(ids, tf.where(kept & ~ended, scores, IMPOSSIBLE))
        just_finished = Hypotheses(ids, tf.where(kept & ended, scores, IMPOSSIBLE))
        finished = _best(_join(search.finished, just_finished), self.top)
        search = _Search(partial, finished)
        word = embed_distinct(decoder, tf.where(self.live(search), words, PAD))
        return word, _take(step.state, parents), search


def is_real(scores: tf.Tensor) -> tf.Tensor:
    return scores > IMPOSSIBLE / 2


def _take(tensors: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda it: tf.gather(it, rows, batch_dims=1), tensors)


def _join(first: Hypotheses, second: Hypotheses) -> Hypotheses:
    return tf.nest.map_structure(lambda *both: tf.concat(both, axis=1), first, second)


def _best(hypotheses: Hypotheses, count: int) -> Hypotheses:
    return _take(hypotheses, tf.math.top_k(hypotheses.scores, count).indices)
