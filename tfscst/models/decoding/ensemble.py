"""Several decoders as one, whose token probabilities are the mean of theirs."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfscst.models.captions import Steps, sampling_logits
from tfscst.models.decoder import Decoder, encode
from tfscst.models.dropout import Dropout
from tfscst.models.stepper import Stepper
from tfscst.models.tensors import Batch, Nest


def stepper_for(decoders: Sequence[Decoder], batches: Sequence[Batch]) -> Stepper:
    """Returns the stepper of one decoder, or of an ensemble that shares a tokenizer.

    Args:
        batches: the same images' features for each decoder, since their encoders may differ.
    """
    pairs = zip(decoders, batches, strict=True)
    members = [decoder.make_stepper(encode(decoder, batch)) for decoder, batch in pairs]
    return members[0] if len(members) == 1 else _Ensemble(members)


class _Ensemble(Stepper):
    """Its states, inputs and outputs are tuples, with one entry for each member."""

    def __init__(self, members: Sequence[Stepper]) -> None:
        super().__init__(members[0].decoder, members[0].image, keeps_activations=False)
        self._members = members

    def start(self, rows: int, max_length: int) -> Nest:
        return tuple(member.start(rows, max_length) for member in self._members)

    def embed(self, ids: tf.Tensor) -> Nest:
        return tuple(member.embed(ids) for member in self._members)

    def step(
        self, state: Nest, inputs: Nest, live: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        results = [
            member.step(own_state, own_inputs, live, dropout)
            for member, own_state, own_inputs in zip(self._members, state, inputs, strict=True)
        ]
        states, steps = zip(*results, strict=True)
        hidden = tf.concat([step.hidden for step in steps], axis=-1)
        attention = _mean_attention([step.attention for step in steps])
        return states, Steps(tuple(step.output for step in steps), hidden, attention)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, live: tf.Tensor) -> tf.Tensor:
        log_probs = [
            tf.nn.log_softmax(sampling_logits(member.logits(own, None, live), self.special_tokens))
            for member, own in zip(self._members, output, strict=True)
        ]
        return tf.reduce_logsumexp(tf.stack(log_probs), axis=0) - math.log(len(log_probs))


def _mean_attention(by_member: Sequence[Nest]) -> Nest:
    """Averages over the members that have the same grid as the first one that attends."""
    if not (maps := list(filter(tf.is_tensor, by_member))):
        return ()
    first, *others = maps
    alike = [first, *(other for other in others if other.shape[-1] == (first.shape[-1] or 0))]
    return tf.add_n(alike) / len(alike)
