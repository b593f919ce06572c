"""Searching, sampling and attention, as `caption` and exports run them on one decoder or more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.models.captions import Captions, Steps, mask_through_eos, sampling_logits
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.beam import search
from tfscst.models.decoding.loop import LogitProcessor, decode
from tfscst.models.decoding.rollout import Rollout, random_sampler
from tfscst.models.randomness import Dropout, StatelessRng
from tfscst.models.stepper import Stepper, unroll
from tfscst.models.tensors import IMPOSSIBLE, Batch, Nest, batch_major


@dataclass(frozen=True, eq=False)
class Searcher:
    """Decodes with one decoder, or with an ensemble of decoders that share a tokenizer.

    Each method takes a batch of the same images for each decoder, since their encoders may differ.
    """

    decoders: Sequence[Decoder]
    settings: DecodingSettings
    constraints: Sequence[LogitProcessor] = ()

    def best(self, features: Sequence[Batch]) -> Captions:
        """Returns each image's best captions, best first, or else its samples.

        They come with their log probabilities. Sampling needs `example_id` in the first batch,
        which keys the draws, so that an image's samples are the same in any batch.
        """
        stepper = self._stepper(features)
        if self.settings.options.sample:
            return self._sample(stepper, features[0]["example_id"])
        return search(stepper, self.settings, constraints=self.constraints)

    def attention(self, features: Sequence[Batch], captions: Captions) -> tf.Tensor | None:
        """Returns each token's weights [images, captions, positions, regions], if there are any."""
        attention = unroll(self._stepper(features), captions).attention
        return batch_major(attention) if tf.is_tensor(attention) else None

    def _stepper(self, features: Sequence[Batch]) -> Stepper:
        pairs = zip(self.decoders, features, strict=True)
        members = [decoder.make_stepper(encode(decoder, batch)) for decoder, batch in pairs]
        return members[0] if len(members) == 1 else _Ensemble(members)

    def _sample(self, stepper: Stepper, example_ids: tf.Tensor) -> Captions:
        options = self.settings.options
        rng = StatelessRng(options.seed, step=tf.constant(0), example_ids=example_ids)
        processors = tuple(self.constraints)
        if options.top_p < 1:
            processors += (_nucleus(options.top_p),)
        rollout = Rollout(
            rows=options.sample,
            max_length=self.settings.max_length,
            sampler=random_sampler(rng, options.sample, self.settings.max_length),
            temperature=options.temperature,
            processors=processors,
            sums_log_probability=True,
        )
        drawn, _ = decode(stepper, rollout)
        mask = mask_through_eos(drawn.ids, stepper.special_tokens.eos)
        return Captions(drawn.ids, mask, drawn.log_probability)


def _nucleus(top_p: float) -> LogitProcessor:
    """Returns a processor that keeps the fewest tokens whose probabilities add up to `top_p`."""

    def processor(logits: tf.Tensor, _ids: tf.Tensor, _position: tf.Tensor) -> tf.Tensor:
        ranked = tf.sort(logits, direction="DESCENDING")
        is_needed = tf.cumsum(tf.nn.softmax(ranked), axis=-1, exclusive=True) < top_p
        least = tf.reduce_min(tf.where(is_needed, ranked, ranked[..., :1]), -1, keepdims=True)
        return tf.where(logits < least, IMPOSSIBLE, logits)

    return processor


class _Ensemble(Stepper):
    """Several decoders as one, whose token probabilities are the mean of theirs.

    Its states, inputs and outputs are tuples, with one entry for each member.
    """

    def __init__(self, members: Sequence[Stepper]) -> None:
        super().__init__(members[0].decoder, members[0].image, keeps_activations=False)
        self._members = members

    def start(self, rows: int, max_length: int) -> Nest:
        return tuple(member.start(rows, max_length) for member in self._members)

    def embed(self, token_ids: tf.Tensor) -> Nest:
        return tuple(member.embed(token_ids) for member in self._members)

    def step(
        self, state: Nest, inputs: Nest, unfinished: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        results = [
            member.step(own_state, own_inputs, unfinished, dropout)
            for member, own_state, own_inputs in zip(self._members, state, inputs, strict=True)
        ]
        states, steps = zip(*results, strict=True)
        hidden = tf.concat([step.hidden for step in steps], axis=-1)
        attention = _mean_attention([step.attention for step in steps])
        return states, Steps(tuple(step.output for step in steps), hidden, attention)

    def logits(self, output: Nest, dropout_mask: tf.Tensor | None, needed: tf.Tensor) -> tf.Tensor:
        log_probs = []
        for member, own_output in zip(self._members, output, strict=True):
            logits = member.logits(own_output, None, needed)
            log_probs.append(tf.nn.log_softmax(sampling_logits(logits, self.special_tokens)))
        return tf.reduce_logsumexp(tf.stack(log_probs), axis=0) - math.log(len(log_probs))


def _mean_attention(by_member: Sequence[Nest]) -> Nest:
    """Averages over the members that have the same grid as the first one that attends."""
    maps = list(filter(tf.is_tensor, by_member))
    if not maps:
        return ()
    first, *others = maps
    alike = [first]
    if first.shape[-1] is not None:
        alike += [other for other in others if other.shape[-1] == first.shape[-1]]
    return tf.add_n(alike) / len(alike)
