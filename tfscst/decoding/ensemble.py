"""Several decoders as one, whose word probabilities are the mean of theirs."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfscst.decoding.loop import without_banned
from tfscst.models.decoder import Batch, Decoder, Nest, Step
from tfscst.text.vocabulary import BOS


class Ensemble(Decoder):
    """For decoding only. The members share a vocabulary, and may differ in all else.

    `begin` takes a batch for each member, because their encoders may differ too.
    """

    def __init__(self, members: Sequence[Decoder]) -> None:
        super().__init__(members[0].words, feature_size=1, units=members[0].units)
        self.members = list(members)
        self.attends = any(member.attends for member in members)
        self._word_sizes = [it.embed(tf.constant([BOS])).shape[-1] for it in members]

    def begin(self, batch: Nest, hidden: None = None) -> tuple[Nest, Nest]:
        batches: Sequence[Batch] = batch
        begun = [it.begin(own) for it, own in zip(self.members, batches, strict=True)]
        return tuple(image for image, _ in begun), tuple(state for _, state in begun)

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        return tf.concat([member.embed(words) for member in self.members], axis=-1)

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        words = tf.split(word, self._word_sizes, axis=-1)
        inputs = zip(self.members, image, state, words, strict=True)
        states, outputs, hidden, attention = zip(
            *(member.step(*own) for member, *own in inputs), strict=True
        )
        # The attention is that of the members with the first one's grid.
        maps = [it for it in attention if it is not None]
        alike = maps[:1] + [it for it in maps[1:] if it.shape[-1] == (maps[0].shape[-1] or 0)]
        mean = tf.add_n(alike) / len(alike) if alike else None
        return Step(states, outputs, tf.concat(hidden, axis=-1), mean)

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        log_p = [
            tf.nn.log_softmax(without_banned(member.logits_with_prior(own, keep)))
            for member, own in zip(self.members, output, strict=True)
        ]
        return tf.reduce_logsumexp(tf.stack(log_p), axis=0) - math.log(len(log_p))
