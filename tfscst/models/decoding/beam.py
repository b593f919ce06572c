"""Batched beam search, as in the SCST paper's supplement. A width of 1 is greedy decoding."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfscst.config.decoding import PRUNING_MARGIN, DecodingSettings
from tfscst.models.captions import Captions, mask_through_eos, sampling_logits
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.loop import FREE, Choice, LogitProcessor, Strategy, decode, with_token
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import IMPOSSIBLE, Batch, Nest
from tfscst.text.tokenizer import SpecialTokens

_AFTER_ANY_PLACE = 2**24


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

    Example:
        >>> import numpy as np
        >>> decoder = tfscst.FC(words=9, feature_size=3, units=8)
        >>> batch = {"mean": np.ones((2, 3), "float32")}
        >>> ids, scores = tfscst.beam_search(decoder, batch, width=3, max_length=4)
        >>> ids.shape, scores.shape
        (TensorShape([2, 1, 4]), TensorShape([2, 1]))
    """
    settings = DecodingSettings(max_length, beam=width, top=top, margin=margin)
    best = search(decoder.make_stepper(encode(decoder, batch)), settings)
    return Hypotheses(best.ids, best.log_probability)


def search(
    stepper: Stepper,
    settings: DecodingSettings,
    processors: Sequence[LogitProcessor] = (),
    constraints: Sequence[LogitProcessor] = (),
) -> Captions:
    """Returns each image's best captions, best first. An empty place has a mask of zeros.

    Args:
        processors: change the distribution that captions are scored by.
        constraints: only rule tokens out, so that scores stay the model's log probabilities.
    """
    tokens = stepper.special_tokens
    strategy = _BeamSearch(settings, tokens, processors, constraints)
    beams, _ = decode(stepper, strategy)
    ids, scores = strategy.results(beams)
    mask = tf.where(_is_real(scores)[..., None], mask_through_eos(ids, tokens.eos), 0.0)
    return Captions(ids, mask, scores)


def force_prefix(prefix: tf.Tensor) -> LogitProcessor:
    """Returns a processor that makes `prefix` [images, 1, max_length] certain, until its `FREE`."""

    def processor(logits: tf.Tensor, _ids: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        given = tf.gather(prefix, position, axis=2)[..., None]
        certain = tf.where(tf.equal(tf.range(logits.shape[-1]), given), 0.0, IMPOSSIBLE)
        return tf.where(tf.equal(given, FREE), logits, certain)

    return processor


class _Beam(NamedTuple):
    partial: Hypotheses
    finished: Hypotheses


class _Extensions(NamedTuple):
    """A beam's new rows, each of which adds a token to an earlier row: [images, width]."""

    scores: tf.Tensor
    parents: tf.Tensor
    ids: tf.Tensor


class _BeamSearch(Strategy):
    """Its search is a `_Beam` for each group of rows. Plain beam search has one group.

    In diverse beam search (Vijayakumar et al. 2018) the groups choose in turn, and each pays for
    the tokens that those before it have just chosen.
    """

    def __init__(
        self,
        settings: DecodingSettings,
        tokens: SpecialTokens,
        processors: Sequence[LogitProcessor],
        constraints: Sequence[LogitProcessor],
    ) -> None:
        self.rows = settings.beam
        self.max_length = settings.max_length
        self._settings = settings
        self._options = settings.options
        self._tokens = tokens
        self._processors = processors
        self._constraints = constraints
        self._width = settings.beam // self._options.beam_groups
        self._top = min(settings.top, self._width)

    def begin(self, stepper: Stepper, images: tf.Tensor | int) -> tuple[_Beam, ...]:
        def empty(count: int) -> Hypotheses:
            ids = tf.fill([images, count, self.max_length], self._tokens.pad)
            return Hypotheses(ids, tf.fill([images, count], IMPOSSIBLE))

        # Only the first row starts as a real hypothesis, or else all rows would choose alike.
        ids, scores = empty(self._width)
        root = Hypotheses(ids, tf.where(tf.range(self._width) > 0, scores, 0.0))
        return (_Beam(root, empty(self._top)),) * self._options.beam_groups

    def unfinished(self, search: Sequence[_Beam]) -> tf.Tensor:
        return tf.concat([self._unfinished(beam) for beam in search], axis=1)

    def choose(
        self,
        stepper: Stepper,
        position: tf.Tensor,
        state: Nest,
        output: Nest,
        search: Sequence[_Beam],
    ) -> Choice:
        ids = _join(*(beam.partial.ids for beam in search))
        logits = stepper.logits(output, None, self.unfinished(search))
        logits = sampling_logits(logits, self._tokens)
        for processor in self._processors:
            logits = processor(logits, ids, position)
        normalizers = tf.reduce_logsumexp(logits, axis=-1, keepdims=True)
        for constraint in self._constraints:
            logits = constraint(logits, ids, position)

        beams = []
        parents = []
        chosen = []
        penalties = None
        for group, beam in enumerate(search):
            rows = slice(group * self._width, (group + 1) * self._width)
            extensions = self._best_extensions(
                beam.partial.scores, logits[:, rows], normalizers[:, rows], penalties
            )
            beams.append(self._extended(beam, position, extensions))
            parents.append(rows.start + extensions.parents)
            chosen.append(tf.where(self._unfinished(beams[-1]), extensions.ids, self._tokens.pad))
            if group + 1 < len(search):
                counts = tf.reduce_sum(tf.one_hot(_join(*chosen), logits.shape[-1]), axis=1)
                penalties = self._options.group_penalty * counts
        state = state if self._width == 1 else _take(state, _join(*parents))
        return Choice(_join(*chosen), state, tuple(beams))

    def results(self, search: Sequence[_Beam]) -> Hypotheses:
        """Returns the `top` captions. Each group gives its best one before any gives a second."""
        by_group = []
        for beam in search:
            # The finished ones are sorted, so putting the empty places last is all that is left.
            both = _join(beam.finished, self._best(beam.partial))
            by_group.append(_in_order(both, tf.range(2 * self._top), self._top))
        if len(by_group) == 1:
            return by_group[0]
        merged = _join(*by_group)
        turns = tf.tile(tf.range(self._top), [len(by_group)])
        merged = _without_repeats(_in_order(merged, turns * self.rows + self._places(merged)))
        merged = _in_order(merged, tf.range(merged.scores.shape[1]), self._settings.top)
        return _in_order(merged, self._places(merged))

    def _unfinished(self, beam: _Beam) -> tf.Tensor:
        # Scores only fall, so an image is done once no partial caption can beat its worst result.
        at_best = beam.partial.scores / max(1, self.max_length**self._options.length_penalty)
        is_real = _is_real(beam.partial.scores)
        leads = is_real & (at_best > self._ranked_by(beam.finished)[:, -1:])
        return is_real & tf.reduce_any(leads, axis=1, keepdims=True)

    def _best_extensions(
        self,
        scores: tf.Tensor,
        logits: tf.Tensor,
        normalizers: tf.Tensor,
        penalties: tf.Tensor | None,
    ) -> _Extensions:
        """Returns one group's best ways to go on.

        Args:
            penalties: [images, vocab_size]. They count in the choice, but not in the scores.
        """
        width = self._width
        vocab_size = logits.shape[-1]
        # Only a row's best few tokens can enter the beam. A slice of `best` would make XLA sort.
        per_row = min(width, vocab_size)
        logits = logits if penalties is None else logits - penalties[:, None]
        best, candidates = tf.math.top_k(tf.reshape(logits, [-1, vocab_size]), per_row)
        log_probs = best - tf.reshape(normalizers, [-1, 1])
        extended = tf.reshape(tf.reshape(scores, [-1, 1]) + log_probs, [-1, width * per_row])
        scores, choice = tf.math.top_k(extended, width)
        tokens = _take(tf.reshape(candidates, [-1, width * per_row]), choice)
        scores = scores if penalties is None else scores + _take(penalties, tokens)
        return _Extensions(scores, parents=choice // per_row, ids=tokens)

    def _extended(self, beam: _Beam, position: tf.Tensor, extensions: _Extensions) -> _Beam:
        """Returns the beam with these rows, of which those that end join the finished ones."""
        scores, parents, tokens = extensions
        ids = with_token(_take(beam.partial.ids, parents), position, tokens)
        ended = tf.equal(tokens, self._tokens.eos)
        best_partial = tf.reduce_max(tf.where(ended, IMPOSSIBLE, scores), axis=1, keepdims=True)
        kept = _is_real(scores) & (scores >= best_partial - self._settings.margin)
        partial = Hypotheses(ids, tf.where(kept & ~ended, scores, IMPOSSIBLE))
        just_finished = Hypotheses(ids, tf.where(kept & ended, scores, IMPOSSIBLE))
        return _Beam(partial, self._best(_join(beam.finished, just_finished)))

    def _best(self, hypotheses: Hypotheses) -> Hypotheses:
        return _take(hypotheses, tf.math.top_k(self._ranked_by(hypotheses), self._top).indices)

    def _ranked_by(self, hypotheses: Hypotheses) -> tf.Tensor:
        """Returns the scores after the length penalty, [images, captions]."""
        ids, scores = hypotheses
        if not self._options.length_penalty:
            return scores
        lengths = tf.reduce_sum(mask_through_eos(ids, self._tokens.eos), axis=-1)
        penalized = scores / lengths**self._options.length_penalty
        return tf.where(_is_real(scores), penalized, tf.float32.min)

    def _places(self, hypotheses: Hypotheses) -> tf.Tensor:
        """Returns how many of its image's captions rank before each one, [images, captions]."""
        scores = self._ranked_by(hypotheses)
        ends = tf.reduce_any(tf.equal(hypotheses.ids, self._tokens.eos), axis=-1)
        is_alike = tf.equal(ends[:, None], ends[..., None])
        is_before = tf.where(is_alike, scores[:, None] > scores[..., None], ends[:, None])
        return tf.reduce_sum(tf.cast(is_before, tf.int32), axis=-1)


def _is_real(scores: tf.Tensor) -> tf.Tensor:
    """Returns which places hold a caption, and are not empty."""
    return scores > IMPOSSIBLE / 2


def _take(tensors: Nest, rows: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows, batch_dims=1), tensors)


def _join(*parts: Nest) -> Nest:
    return tf.nest.map_structure(lambda *tensors: tf.concat(tensors, axis=1), *parts)


def _in_order(hypotheses: Hypotheses, places: tf.Tensor, count: int | None = None) -> Hypotheses:
    """Orders the captions by `places`, with the empty ones last, and returns `count` or all."""
    places += tf.where(_is_real(hypotheses.scores), 0, _AFTER_ANY_PLACE)
    return _take(hypotheses, tf.math.top_k(-places, count or hypotheses.scores.shape[1]).indices)


def _without_repeats(hypotheses: Hypotheses) -> Hypotheses:
    """Empties each place whose caption an earlier place holds too."""
    ids, scores = hypotheses
    is_same = tf.reduce_all(tf.equal(ids[:, None], ids[:, :, None]), axis=-1)
    order = tf.range(scores.shape[1])
    is_repeat = tf.reduce_any(is_same & (order < order[:, None]), axis=-1)
    return Hypotheses(ids, tf.where(is_repeat, IMPOSSIBLE, scores))
