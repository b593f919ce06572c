"""Compares the gradients that training takes with plain differentiation and exact enumeration.

Here, tensors of words are [positions, images, rows].
"""

import numpy as np
import pytest
import tensorflow as tf
from forced_samples import force_samples
from tiny_models import (
    as_tensors,
    ban,
    caption_log_probability,
    compiled,
    every_caption,
    features,
    padded,
    plain_greedy,
    plain_logits,
    plain_state_losses,
    tiny,
)

from tfscst import CrossEntropy, Guidance, SelfCritical, as_student, as_teacher
from tfscst.models.decoding.rollout import sample
from tfscst.models.randomness import Purpose, StatelessRng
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
BATCH = {**features(3), "references": REFERENCES}
LAMBDA = 0.3


def made_up_reward(captions, batch):
    """Differs for every caption, and depends on order and on EOS."""
    places = tf.range(1.0, captions.shape[-1] + 1)
    return 1 + tf.sin(tf.reduce_sum(tf.cast(captions, tf.float32) ** 1.3 * places, axis=-1))


def reward_of(words):
    return made_up_reward(tf.transpose(words, [1, 2, 0]), None)


def until_eos(words):
    return np.where(np.cumsum(words == EOS, axis=0) - (words == EOS) > 0, PAD, words)


def rng_of(example_ids):
    """Returns the draws of a `Captioner`'s first step."""
    return StatelessRng(0, tf.constant(0), tf.constant(example_ids))


def draws_of(rng, purpose, positions, rows, *rest):
    return np.moveaxis(rng.uniform(purpose, rows, positions, *rest), 2, 0)


def xe_targets():
    return np.where(REFERENCES < 9, REFERENCES, UNKNOWN)[:, :, :5].transpose(2, 0, 1)


def student_and_teacher(kind, words=9):
    return tiny(kind, words, role=as_student), tiny(kind, words, seed=1, role=as_teacher)


def training_gradients(decoder, objective, batch, use_xla=False):
    """Returns what `train_step` computes on a replica. Learned baselines get random weights."""
    gradients = compiled(decoder, objective).gradients
    for weight in objective.weights.values():
        weight.assign(np.random.default_rng(0).normal(0, 0.02, weight.shape))
    if use_xla and decoder.supports_xla:
        gradients = tf.function(gradients, jit_compile=True, autograph=False)
    return gradients(as_tensors(batch))


def assert_gradients_of(loss, decoder, gradients):
    """Returns the loss. `gradients` may go on with an objective's own."""
    with tf.GradientTape() as tape:
        value = loss()
    weights = decoder.trainable_weights
    expected = tape.gradient(value, weights)
    for weight, found, wanted in zip(weights, gradients[: len(weights)], expected, strict=True):
        wanted = tf.convert_to_tensor(wanted).numpy()
        # A bias that shifts all of a softmax's scores alike has no gradient.
        is_zero = np.abs(wanted).max() <= 1e-4
        assert not is_zero or weight.path.endswith("to_key/bias"), weight.path
        tolerance = 1e-4 if is_zero else 1e-4 * np.abs(wanted).max() + 5e-6
        np.testing.assert_allclose(found, wanted, atol=tolerance)
    return float(value)


def check_cross_entropy(kind, use_xla=False):
    decoder, weight = tiny(kind), np.array([1, 1, 0.5], "f4")
    batch, targets = BATCH | {"weight": weight}, xe_targets()
    gradients, means = training_gradients(decoder, CrossEntropy(max_length=5), batch, use_xla)

    def loss():
        logits = plain_logits(decoder, batch, targets, rng_of([0, 1, 2]))
        return -tf.reduce_sum(caption_log_probability(logits, targets) * weight[:, None])

    total = assert_gradients_of(loss, decoder, gradients)
    assert float(means["loss"].total) == pytest.approx(total, rel=1e-5)
    assert float(means["loss"].count) == 3 + 5 + 2 + 0.5 * (4 + 5)


def check_scheduled_sampling(kind, feed, use_xla=False):
    """The decoder reads its own words, and still predicts the references."""
    decoder, objective = tiny(kind), CrossEntropy(max_length=5, feed=feed)
    objective.feedback.assign(0.6)
    gradients, _ = training_gradients(decoder, objective, BATCH, use_xla)

    rng, targets = rng_of([0, 1, 2]), xe_targets()
    draws, fed = draws_of(rng, Purpose.TOKEN, 5, 2, 2), targets.copy()
    fed_back = draws_of(rng, Purpose.FEEDBACK, 5, 2) < 0.6
    for position in range(5):
        logits = ban(plain_logits(decoder, BATCH, fed, rng))[position]
        own = sample(logits, draws[position]) if feed == "sample" else np.argmax(logits, -1)
        fed[position] = np.where(fed_back[position], own, targets[position])
    assert ((fed != targets)[:-1] & (targets[1:] != PAD)).sum() > 3

    def loss():
        logits = plain_logits(decoder, BATCH, fed, rng)
        return -tf.reduce_sum(caption_log_probability(logits, targets))

    assert_gradients_of(loss, decoder, gradients)


def check_scst(kind, use_xla=False):
    """Samples and gradient share their dropout, temperature and bans. Greedy has no dropout."""
    decoder = tiny(kind)
    objective = SelfCritical(made_up_reward, max_length=4, samples=3, temperature=1.5)
    gradients, means = training_gradients(decoder, objective, BATCH, use_xla)

    rng, sampled = rng_of([0, 1, 2]), np.zeros((4, 3, 3), np.int32)

    def logits():
        return ban(plain_logits(decoder, BATCH, sampled, rng) / 1.5)

    for position, draws in enumerate(draws_of(rng, Purpose.TOKEN, 4, 3, 2)):
        sampled[position] = sample(logits()[position], draws)
    sampled = until_eos(sampled)
    reward, baseline = reward_of(sampled), reward_of(until_eos(plain_greedy(decoder, BATCH, 4)))

    def loss():
        return -tf.reduce_sum((reward - baseline) * caption_log_probability(logits(), sampled))

    total, log_p = assert_gradients_of(loss, decoder, gradients), tf.nn.log_softmax(logits())
    entropy = -np.sum(np.exp(log_p) * log_p, axis=-1)
    assert {name: float(mean.total / mean.count) for name, mean in means.items()} == pytest.approx(
        {
            "loss": total / 9,
            "reward": np.mean(reward),
            "reward_spread": np.std(np.reshape(reward, (3, 3)), axis=1).mean(),
            "baseline_reward": np.mean(baseline),
            "advantage": np.mean(reward - baseline),
            "zero_advantage": np.mean(np.abs(reward - baseline) < 1e-6),
            "entropy": entropy[sampled != PAD].mean(),
            "length": np.sum(sampled > EOS) / 9,
        },
        abs=1e-4,
    )


def check_by_enumeration(
    kind, baseline="greedy", guided=False, use_xla=False, centre_penalty=False, **options
):
    """Weights every caption's gradient by its probability, and compares with the exact gradient.

    Each caption is one image of a batch. Where samples are compared, each of 1,600 pairs is.
    """
    decoder, teacher = student_and_teacher(kind, 7) if guided else (tiny(kind, 7), None)
    words = every_caption()
    if baseline == "leave_one_out" or centre_penalty:
        words = np.concatenate([np.repeat(words, 40, axis=1), np.tile(words, (1, 40, 1))], axis=2)
    _, count, samples = words.shape
    image = {**features(1), "references": padded([[[4, 6, EOS], [5, 5, 4, EOS]]], 4)}
    batch = as_tensors({name: np.repeat(values, count, axis=0) for name, values in image.items()})
    same_dropout = [0] * count

    def probabilities():
        logits = ban(plain_logits(decoder, batch, words, rng_of(same_dropout)) / 0.8)
        return tf.exp(tf.reduce_sum(caption_log_probability(logits, words), 1, keepdims=True))

    def exact():
        losses = -reward_of(words)
        if guided:
            states = plain_state_losses(decoder, teacher, batch, words, rng_of(same_dropout))
            losses += LAMBDA * tf.reduce_sum(states, 0)
        return tf.reduce_sum(probabilities() * losses)

    given = {"example_id": same_dropout, "weight": probabilities()[:, 0].numpy()}
    assert given["weight"].sum() == pytest.approx(1, abs=1e-5)
    guidance = Guidance(teacher, LAMBDA, centre_penalty) if guided else None
    objective = SelfCritical(
        made_up_reward, 3, samples, 0.8, guidance, baseline=baseline, **options
    )
    force_samples(objective, words)
    gradients, _ = training_gradients(decoder, objective, batch | given, use_xla)
    assert_gradients_of(exact, decoder, gradients)


def check_guided_cross_entropy(kind, use_xla=False):
    """Student and teacher read the same words, which are partly the student's own."""
    student, teacher = student_and_teacher(kind)
    objective = CrossEntropy(5, feed="greedy", guidance=Guidance(teacher, LAMBDA))
    objective.feedback.assign(0.5)
    gradients, means = training_gradients(student, objective, BATCH, use_xla)

    rng, targets, batch = rng_of([0, 1, 2]), xe_targets(), as_tensors(BATCH)
    fed_back, fed = (draws_of(rng, Purpose.FEEDBACK, 5, 2) < 0.5) & (targets != PAD), targets.copy()
    for position in range(4):
        own = np.argmax(ban(plain_logits(student, batch, fed, rng))[position], axis=-1)
        fed[position] = np.where(fed_back[position], own, targets[position])
    assert ((fed != targets)[:-1] & (targets[1:] != PAD)).sum() > 2

    def word_loss():
        logits = plain_logits(student, batch, fed, rng)
        return -tf.reduce_sum(caption_log_probability(logits, targets))

    def loss():
        states = plain_state_losses(student, teacher, BATCH, fed)
        return word_loss() + LAMBDA * tf.reduce_sum(states)

    total = assert_gradients_of(loss, student, gradients)
    assert list(map(float, means["loss"])) == pytest.approx([total, 19], rel=1e-5)
    assert list(map(float, means["word_loss"])) == pytest.approx([float(word_loss()), 19], rel=1e-5)
