"""A few validation images' captions, for people to read after each epoch."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.data.examples import Example
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.rollout import Rollout, generate
from tfscst.models.decoding.samplers import random_sampler, with_greedy_row
from tfscst.models.rng import StatelessRng
from tfscst.models.stepper import unroll
from tfscst.models.tensors import Batch, batch_major
from tfscst.runs.captions import Preview, RewardedCaption, ValidationPhoto
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.objectives.hsg import state_losses
from tfscst.training.rewards.tokens import Reward

_SAMPLE_ROW, _GREEDY_ROW = 0, 1


def stored_photo(example: Example) -> ValidationPhoto:
    """Returns a validation image as a run stores it."""
    return {"image_id": example.id, "photo": str(example.photo), "references": example.captions}


class Previewer:
    """Captions the validation images with the indices `images`, using the weights as they are."""

    def __init__(
        self,
        decoder: Decoder,
        teacher: FrozenTeacher | None,
        corpus: Corpus,
        config: Config,
        images: Sequence[int],
    ) -> None:
        self._decoder, self._teacher, self._corpus = decoder, teacher, corpus
        self._seed, self._max_length, self._images = config.seed, config.decoder.max_length, images
        self._compiled = tf.function(self._sample_and_greedy, autograph=False)

    def previews(self, step: int, reward: Reward) -> list[Preview]:
        """Returns each image with a greedy and a sampled caption, as docs/runs.md lists them."""
        corpus, split = self._corpus, self._corpus.validation
        states = self._teacher.validation_states if self._teacher else None
        batch = split.features.read(self._images, self._decoder.attends)
        batch |= split.annotations(self._images, teacher_states=states)
        written = tf.nest.map_structure(np.asarray, self._compiled(batch, tf.constant(step)))
        rewards = reward(written["ids"], corpus.for_reward(self._images))

        def describe(image: int, row: int) -> RewardedCaption:
            text = corpus.tokenizer.decode(written["ids"][image, row])
            caption = RewardedCaption(caption=text, reward=float(rewards[image, row]))
            if self._teacher:
                is_word = written["word_mask"][image, row] > 0
                caption["state_losses"] = written["state_losses"][image, row][is_word].tolist()
            return caption

        return [
            {
                **stored_photo(example),
                "greedy": describe(image, _GREEDY_ROW),
                "sample": describe(image, _SAMPLE_ROW),
            }
            for image, example in enumerate(split.examples[index] for index in self._images)
        ]

    def _sample_and_greedy(self, batch: Batch, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns `ids`, `word_mask` and any `state_losses`, each [images, 2, positions]."""
        decoder, image = self._decoder, encode(self._decoder, batch)
        rng = StatelessRng(self._seed, step, tf.constant(self._images))
        sampler = with_greedy_row(random_sampler(rng, 1, self._max_length))
        captions = generate(decoder, image, Rollout(2, self._max_length, sampler))
        written = {"ids": captions.ids, "word_mask": captions.word_mask(decoder.special_tokens.eos)}
        if self._teacher:
            # One more position, so that the last word of a caption that was cut off is read too.
            longer = Captions(*(tf.concat([part, part[..., -1:]], -1) for part in captions[:2]))
            hidden = batch_major(unroll(decoder.make_stepper(image), longer).hidden)
            losses = state_losses(decoder, self._teacher.decoder, batch, longer, hidden)
            written["state_losses"] = losses.after_each_token()[..., :-1]
        return written
