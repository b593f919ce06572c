"""The KL penalty, GRPO's scale and PPO's ratio, against their definitions."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from forced_samples import force_samples
from gradient_checks import BATCH, assert_gradients_of, made_up_reward, reward_of, rng_of
from tiny_models import (
    TinyPretrained,
    UsersStack,
    as_tensors,
    ban,
    caption_log_probability,
    compiled,
    every_caption,
    features,
    plain_logits,
    tiny,
)

from tfscst import FC, Att2all, Captioner, SelfCritical, Transformer
from tfscst.text.vocabulary import PAD


def move(decoder, size):
    rng = np.random.default_rng(1)
    for weight in decoder.trainable_weights:
        weight.assign_add(rng.normal(0, size, weight.shape))


@pytest.mark.parametrize("kind", [Att2all, Transformer, UsersStack, TinyPretrained])
def test_the_expected_gradient_is_that_of_the_kl_divergence_of_whole_captions(kind):
    decoder, words = tiny(kind, 7), every_caption()
    batch = as_tensors({name: np.repeat(each, 40, axis=0) for name, each in features(1).items()})

    def log_p():
        logits = ban(plain_logits(decoder, batch, words, rng_of([0] * 40)) / 0.8)
        return caption_log_probability(logits, words)

    objective = SelfCritical(made_up_reward, 3, 1, 0.8, baseline="none", kl=0.7)
    log_start, captioner = log_p(), compiled(decoder, force_samples(objective, words))
    move(decoder, 0.2)
    given = {"example_id": [0] * 40, "weight": tf.exp(log_p())[:, 0]}
    gradients, means = captioner.gradients(batch | as_tensors(given))

    def exact():
        return tf.reduce_sum(tf.exp(log_p()) * (0.7 * (log_p() - log_start) - reward_of(words)))

    assert_gradients_of(exact, decoder, gradients)
    divergence = np.sum(np.exp(log_p()) * (log_p() - log_start))
    assert divergence > 0.01
    assert float(means["kl"].total) == pytest.approx(divergence, rel=1e-3)


@pytest.mark.parametrize("kind", [FC, Transformer, TinyPretrained])
def test_a_later_update_follows_ppos_clipped_objective_on_scaled_advantages(kind):
    decoder = tiny(kind)
    options = {"baseline": "leave_one_out", "scale_advantage": True, "updates": 2}
    objective = SelfCritical(made_up_reward, 4, 4, 1.5, ratio_clip=0.1, **options)
    captioner = compiled(decoder, objective, run_eagerly=True)
    batch = as_tensors(BATCH)
    drawn = captioner.draw_and_reward(batch)
    words = np.transpose(drawn.ids, (2, 0, 1))

    def log_p():
        logits = ban(plain_logits(decoder, BATCH, words, rng_of([0, 1, 2])) / 1.5)
        return tf.where(words != PAD, tf.gather(tf.nn.log_softmax(logits), words, batch_dims=3), 0)

    old, rewards = log_p(), reward_of(words).numpy()
    advantage = rewards - (rewards.sum(1, keepdims=True) - rewards) / 3
    advantage = advantage / rewards.std(1, ddof=1, keepdims=True) * (words != PAD)
    move(decoder, 0.05)
    captioner.optimizer.iterations.assign_add(1)  # which must not change the dropout
    assert 0.1 < np.mean(np.abs(np.exp(log_p() - old) - 1)[words != PAD] > 0.1) < 0.9

    def loss():
        ratio = tf.exp(log_p() - old)
        clipped = tf.clip_by_value(ratio, 0.9, 1.1)
        return -tf.reduce_sum(tf.minimum(ratio * advantage, clipped * advantage))

    assert_gradients_of(loss, decoder, captioner.gradients(batch, drawn)[0])


@pytest.mark.parametrize(("gap", "largest"), [(0, 0), (1e-3, 10)])
def test_samples_that_earn_nearly_the_same_are_not_magnified_without_bound(gap, largest):
    def loss(first_reward, **options):
        def reward(ids, _):
            return tf.ones_like(ids[..., 0], tf.float32) * [first_reward, first_reward - gap]

        objective = SelfCritical(reward, 4, 2, baseline="none", **options)
        return float(compiled(tiny(FC), objective).gradients(as_tensors(BATCH))[1]["loss"].total)

    assert loss(1.0, scale_advantage=True) == pytest.approx(largest * loss(1.0), rel=1e-4)


@pytest.mark.slow
def test_fit_draws_and_rewards_once_for_all_of_a_batchs_updates():
    calls = []

    def reward(ids, batch):
        calls.append(ids.numpy())
        return made_up_reward(ids, batch)

    captioner = Captioner(tiny(FC))
    objective = SelfCritical(reward, 4, 2, updates=3, kl=0.1)
    captioner.compile(keras.optimizers.SGD(0.01), objective, micro_batches=3)
    history = captioner.fit(tf.data.Dataset.from_tensors(BATCH).repeat(2), verbose=0, shuffle=False)
    assert (len(calls), int(captioner.optimizer.iterations.numpy())) == (2, 6)
    assert history.history["kl"][0] > 0
