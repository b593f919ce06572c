"""Turns each speed-up off, by putting the plain code in its place for the rest of the process."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfscst.models import output_layer
from tfscst.models.backpropagation import Backpropagation
from tfscst.models.captions import Captions, Scored, Steps, sampling_logits
from tfscst.models.decoder import Decoder
from tfscst.models.decoding import samplers
from tfscst.models.live_rows import LiveRows
from tfscst.models.scratch.recurrent import attention, distinct_words, products, replay
from tfscst.models.scratch.recurrent import decoder as recurrent
from tfscst.models.tensors import batch_major
from tfscst.training.objectives import self_critical
from tfscst.training.objectives.baselines import Baseline, Greedy


class Switch(NamedTuple):
    turn_off: Callable[[], None]
    rows: str
    """A pattern of the benchmark's rows that run the code."""


class _AllRows(LiveRows):
    def _smaller_sizes(self, cost: int) -> list[int]:
        return []


def _differentiate_as_any_decoder() -> None:
    recurrent.Replay = Backpropagation


def _compute_every_row() -> None:
    products.LiveRows = replay.LiveRows = output_layer.LiveRows = _AllRows


def _embed_every_token() -> None:
    distinct_words.LiveRows = _AllRows


def _decode_greedily_apart() -> None:
    Greedy.generate = Baseline.generate


def _sample_by_one_running_sum() -> None:
    samplers.sample = lambda logits, draws: samplers._pick(tf.nn.softmax(logits), draws[..., 0])


def _differentiate_the_output_layer() -> None:
    def score_steps(
        decoder: Decoder, steps: Steps, captions: Captions, targets: tf.Tensor | None
    ) -> Scored:
        output, hidden = batch_major((steps.output, steps.hidden))
        masks = captions.dropout.output_masks
        logits = decoder.logits_with_prior(output, 1.0 if masks is None else masks)
        if captions.policy:
            logits = sampling_logits(logits, decoder.special_tokens, captions.policy.temperature)
        log_p = tf.nn.log_softmax(logits)
        of_token = tf.gather(log_p, captions.ids if targets is None else targets, batch_dims=3)
        statistics = of_token, -tf.reduce_sum(tf.exp(log_p) * log_p, -1), tf.reduce_mean(log_p, -1)
        return Scored(*(values * captions.mask for values in statistics), hidden, output)

    recurrent.score_steps = score_steps


def _project_the_attended_feature_at_each_step() -> None:
    attention._MOST_WIDENING = 0


def _differentiate_the_attention_scores() -> None:
    attention._scores = lambda keys, queries, w: tf.reduce_sum(
        tf.tanh(keys[:, None] + queries[:, :, None]) * w, axis=-1
    )


def _reward_on_the_host() -> None:
    self_critical.runs_on_host = lambda reward: True


SWITCHES = {
    "replay": Switch(_differentiate_as_any_decoder, "xe|scst"),
    "live_rows": Switch(_compute_every_row, "xe|scst|beam"),
    "distinct_words": Switch(_embed_every_token, "xe|scst|beam"),
    "shared_loop": Switch(_decode_greedily_apart, "scst"),
    "two_draws": Switch(_sample_by_one_running_sum, "scst|sampling"),
    "output_layer": Switch(_differentiate_the_output_layer, "xe|scst"),
    "projected_regions": Switch(
        _project_the_attended_feature_at_each_step, "att2in_(xe|scst|beam)"
    ),
    "attention_gradient": Switch(_differentiate_the_attention_scores, "att2in_(xe|scst)"),
    "compiled_reward": Switch(_reward_on_the_host, "scst"),
}
