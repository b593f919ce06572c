"""Turns each speed-up off, by putting the plain code in its place for the rest of the process."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import tensorflow as tf

from tfscst.models import backpropagation, output_layer, stepper
from tfscst.models import decoder as interface
from tfscst.models.captions import Captions, Scored, Steps, sampling_logits
from tfscst.models.decoder import Decoder
from tfscst.models.decoding import rollout
from tfscst.models.scratch import lstm_layers
from tfscst.models.skipping import RowSkipper
from tfscst.models.tensors import batch_major
from tfscst.training.objectives import self_critical
from tfscst.training.objectives.baselines import Baseline, Greedy


class Switch(NamedTuple):
    turn_off: Callable[[], None]
    rows: str
    """A pattern of the benchmark's rows that run the code."""


def _repeat_the_products() -> None:
    backpropagation.intercepted = lambda product: nullcontext()
    record = stepper.Activations
    stepper.Activations = lambda state, inputs, products: record(state, inputs, products=())


def _compute_every_row() -> None:
    for module in (stepper, backpropagation, output_layer):
        module.RowSkipper = lambda needed, cost, shares=(): RowSkipper(needed, cost, shares=())


def _embed_every_token() -> None:
    lstm_layers._DISTINCT_SHARES = ()


def _decode_greedily_apart() -> None:
    Greedy.generate = Baseline.generate


def _sample_by_one_running_sum() -> None:
    rollout.sample = lambda logits, draws: rollout._pick(tf.nn.softmax(logits), draws[..., 0])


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

    interface.score_steps = score_steps


def _project_the_attended_feature_at_each_step() -> None:
    lstm_layers._MOST_WIDENING = 0


def _reward_on_the_host() -> None:
    self_critical.runs_on_host = lambda reward: True


SWITCHES = {
    "replay": Switch(_repeat_the_products, "xe|scst"),
    "live_rows": Switch(_compute_every_row, "xe|scst|beam"),
    "distinct_words": Switch(_embed_every_token, "xe|scst|beam"),
    "shared_loop": Switch(_decode_greedily_apart, "scst"),
    "two_draws": Switch(_sample_by_one_running_sum, "scst|sampling"),
    "output_layer": Switch(_differentiate_the_output_layer, "xe|scst"),
    "projected_regions": Switch(
        _project_the_attended_feature_at_each_step, "att2in_(xe|scst|beam)"
    ),
    "compiled_reward": Switch(_reward_on_the_host, "scst"),
}
