"""Draws captions at random for people to read, with a temperature and top-p."""

from collections.abc import Sequence

import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.models.captions import Captions, mask_through_eos
from tfscst.models.decoding.loop import decode
from tfscst.models.decoding.processors import LogitProcessor, nucleus
from tfscst.models.decoding.rollout import Rollout
from tfscst.models.decoding.samplers import random_sampler
from tfscst.models.rng import StatelessRng
from tfscst.models.stepper import Stepper


def draw(
    stepper: Stepper,
    settings: DecodingSettings,
    example_ids: tf.Tensor,
    constraints: Sequence[LogitProcessor] = (),
) -> Captions:
    """Returns each image's samples, with their log probabilities under the unaltered model.

    Args:
        example_ids: [images]. They key the draws, so an image's samples are the same in any batch.
    """
    options, shape = settings.options, (settings.options.sample, settings.max_length)
    rng = StatelessRng(options.seed, tf.constant(0), example_ids)
    processors = (*constraints, *[nucleus(options.top_p)] * (options.top_p < 1))
    rollout = Rollout(
        *shape,
        random_sampler(rng, *shape),
        options.temperature,
        processors=processors,
        sums_log_probability=True,
    )
    search, _ = decode(stepper, rollout)
    mask = mask_through_eos(search.ids, stepper.special_tokens.eos)
    return Captions(search.ids, mask, search.log_probability)
