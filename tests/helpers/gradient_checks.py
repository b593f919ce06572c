"""What the tests of gradients share: references, a reward, and the comparison itself."""

import numpy as np
import tensorflow as tf
from tiny_models import as_tensors, compiled, padded

from tfscst.models.rng import StatelessRng
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN

# Uneven in number and length. 20 is outside the vocabulary, and the last is over the limit of 5.
REFERENCES = padded(
    [
        [[4, 5, EOS], [6, 20, 7, 8, EOS]],
        [[8, EOS]],
        [[5, 5, 6, EOS], [4, 5, 6, 7, 8, 4, EOS]],
    ],
    length=7,
)


def made_up_reward(captions, batch):
    """Differs for every caption, and depends on order and on EOS."""
    places = tf.range(1.0, captions.shape[-1] + 1)
    return 1 + tf.sin(tf.reduce_sum(tf.cast(captions, tf.float32) ** 1.3 * places, axis=-1))


def reward_of(words):
    return made_up_reward(tf.transpose(words, [1, 2, 0]), None)


def until_eos(words):
    return np.where(np.cumsum(words == EOS, axis=0) - (words == EOS) > 0, PAD, words)


def training_gradients(decoder, objective, batch):
    """What `train_step` computes on a replica, under XLA."""
    return tf.function(compiled(decoder, objective).gradients, jit_compile=True, autograph=False)(
        as_tensors(batch)
    )


def assert_gradients_of(loss, decoder, gradients):
    with tf.GradientTape() as tape:
        value = loss()
    expected = tape.gradient(value, decoder.trainable_weights)
    for weight, found, wanted in zip(decoder.trainable_weights, gradients, expected, strict=True):
        wanted = tf.convert_to_tensor(wanted).numpy()
        assert np.abs(wanted).max() > 1e-4, weight.path
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max() + 1e-6)
    return float(value)


def noise_of(example_ids):
    return StatelessRng(0, tf.constant(0), tf.constant(example_ids))


def xe_targets():
    return np.where(REFERENCES < 9, REFERENCES, UNKNOWN)[:, :, :5].transpose(2, 0, 1)
