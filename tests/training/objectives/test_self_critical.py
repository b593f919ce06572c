"""The self-critical gradient, against plain differentiation and exact enumeration."""

import numpy as np
import pytest
import tensorflow as tf
from forced_samples import force_samples
from gradient_checks import (
    check_by_enumeration,
    check_scst,
    made_up_reward,
    reward_of,
    rng_of,
    until_eos,
)
from tiny_models import (
    EVERY_KIND,
    as_tensors,
    ban,
    features,
    padded,
    plain_greedy,
    plain_logits,
    tiny,
)

from tfscst import FC, SelfCritical
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.objectives.base import StepInput


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_scst_samples_from_and_differentiates_one_distribution(kind):
    check_scst(kind)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(kind, marks=() if kind.__name__ in ("FC", "Att2all") else pytest.mark.slow)
        for kind in EVERY_KIND
    ],
)
def test_the_expected_gradient_is_the_exact_gradient_of_the_expected_reward(kind):
    check_by_enumeration(kind, use_xla=True)


def test_the_gradient_at_the_logits_is_equation_9():
    class Probed(FC):
        """Adds zeros to the logits that are differentiated, and so receives their gradient."""

        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.probe = self.add_weight((5, 1, 2, 9))

        def logits(self, output, keep):
            logits = super().logits(output, keep)
            is_a_step = logits.shape[0] != 5 * 2
            return logits if is_a_step else logits + tf.reshape(self.probe, logits.shape)

    decoder, batch = tiny(Probed, dropout=0), features(1)
    probe = decoder.probe.value
    probe.assign(tf.zeros_like(probe))
    words = padded([[[5, 7, EOS], [4, 4, 8, 6, 5]]], 5).transpose(2, 0, 1)
    # What is drawn after the first EOS must not be read.
    drawn = np.where(words == PAD, 6, words)
    objective = force_samples(SelfCritical(made_up_reward, max_length=5, samples=2), drawn)
    with tf.GradientTape() as tape:
        means = objective(StepInput(decoder, as_tensors({**batch, "weight": [1.0]}), rng_of([0])))
    gradient = tape.gradient(means["loss"].total, probe).numpy()

    advantage = reward_of(words) - reward_of(until_eos(plain_greedy(decoder, batch, 5)))
    p = tf.nn.softmax(ban(plain_logits(decoder, batch, words))).numpy()
    equation_9 = advantage.numpy()[..., None] * (p - np.eye(9)[words])
    np.testing.assert_allclose(gradient[words != PAD], equation_9[words != PAD], atol=1e-5)
    assert abs(gradient[2, 0, 0, EOS]) > 0.01
    assert not gradient[3:, 0, 0].any()
