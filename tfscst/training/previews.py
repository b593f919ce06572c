"""A few validation images' captions, to read after each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.decoding.loop import decode
from tfscst.decoding.sampling import GREEDY, Rollout, read_words
from tfscst.models.decoder import Batch, Decoder
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.objectives.hsg import Guidance
from tfscst.rewards.tokens import Reward
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher


@dataclass
class Previewer:
    decoder: Decoder
    teacher: FrozenTeacher | None
    corpus: Corpus
    config: Config
    images: Sequence[int]

    def __post_init__(self) -> None:
        self._compiled = tf.function(self._greedy_and_sample, autograph=False)

    def previews(self, step: int, reward: Reward) -> list[dict[str, Any]]:
        """Returns each image with a greedy and a sampled caption."""
        corpus = self.corpus
        batch = corpus.validation_features.read(self.images, self.decoder.attends)
        batch["references"] = corpus.validation_references.padded(self.images)
        if self.teacher:
            batch["teacher_state"] = self.teacher.validation_states[self.images]
        found = tf.nest.map_structure(np.asarray, self._compiled(batch, tf.constant(step)))
        rewards = reward(found["ids"], corpus.for_reward(self.images))

        def describe(image: int, row: int) -> dict[str, Any]:
            ids, earned = found["ids"][image, row], float(rewards[image, row])
            caption = {"caption": corpus.vocabulary.decode(ids), "reward": earned}
            if self.teacher:
                is_word = (ids != PAD) & (ids != EOS)
                caption["state_losses"] = found["state_losses"][image, row][is_word].tolist()
            return caption

        return [
            {
                "image_id": example.id,
                "photo": str(example.photo),
                "references": example.captions,
                "greedy": describe(image, 0),
                "sample": describe(image, 1),
            }
            for image, example in enumerate(corpus.validation[it] for it in self.images)
        ]

    def _greedy_and_sample(self, batch: Batch, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns `ids` and `state_losses` [images, 2, positions]."""
        length = self.config.decoder.max_length
        noise = StatelessRng(self.config.seed, step, tf.constant(self.images))
        draws = noise.uniform(Purpose.WORD, length, 2, 2)
        rollout = Rollout(2, length, draws=tf.where([[True], [False]], GREEDY, draws))
        words, _ = decode(self.decoder, *self.decoder.begin(batch), rollout)
        found = {"ids": tf.transpose(words.ids, [1, 2, 0])}
        if self.teacher:
            # One more position, so that the last word of a caption that was cut off is read too.
            longer = tf.concat([words.ids, words.ids[-1:]], axis=0)
            start = self.decoder.initial_hidden(batch)
            hidden = read_words(self.decoder, *self.decoder.begin(batch, start), longer).hidden
            losses = Guidance(self.teacher.decoder, 0).state_losses(batch, start, hidden, longer)
            found["state_losses"] = tf.transpose(losses.after_each_word()[:length], [1, 2, 0])
        return found
