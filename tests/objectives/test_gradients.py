"""The gradients that training takes, against plain differentiation and exact enumeration."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import (
    REFERENCES,
    assert_gradients_of,
    made_up_reward,
    noise_of,
    reward_of,
    training_gradients,
    until_eos,
    xe_targets,
)
from tiny_models import (
    PUBLISHED,
    UNITS,
    UsersGRU,
    as_tensors,
    ban,
    caption_log_probability,
    compiled,
    every_caption,
    features,
    padded,
    plain_greedy,
    plain_logits,
    tiny,
)

from tfscst import FC, Att2all, Captioner, CrossEntropy, SelfCritical
from tfscst.decoding.sampling import sample
from tfscst.models.recurrent import attention
from tfscst.models.rng import Purpose
from tfscst.text.vocabulary import EOS, PAD

KINDS = (*PUBLISHED, UsersGRU)


@pytest.mark.parametrize("kind", KINDS)
def test_cross_entropy_matches_plain_differentiation(kind):
    decoder, weight = tiny(kind), np.array([1, 1, 0.5], "f4")
    batch = {**features(3), "references": REFERENCES, "weight": weight}
    gradients, means = training_gradients(decoder, CrossEntropy(max_length=5), batch)

    targets, keep = xe_targets(), noise_of([0, 1, 2]).dropout(0.25, 5, 2, UNITS)

    def loss():
        log_p = caption_log_probability(plain_logits(decoder, batch, targets, keep), targets)
        return -tf.reduce_sum(log_p * weight[:, None])

    total = assert_gradients_of(loss, decoder, gradients)
    assert float(means["loss"].total) == pytest.approx(total, rel=1e-5)
    assert float(means["loss"].count) == 3 + 5 + 2 + 0.5 * (4 + 5)


@pytest.mark.parametrize("feed", ["sample", "greedy"])
def test_scheduled_sampling_reads_its_own_words_but_predicts_the_references(feed):
    decoder, batch = tiny(Att2all), {**features(3), "references": REFERENCES}
    objective = CrossEntropy(max_length=5, feed=feed)
    objective.feedback.assign(0.6)
    gradients, _ = training_gradients(decoder, objective, batch)

    noise, targets = noise_of([0, 1, 2]), xe_targets()
    keep, draws = noise.dropout(0.25, 5, 2, UNITS), noise.uniform(Purpose.WORD, 5, 2, 2)
    fed_back, fed = noise.uniform(Purpose.FEEDBACK, 5, 2) < 0.6, targets.copy()
    for position in range(5):
        logits = ban(plain_logits(decoder, batch, fed, keep))[position]
        own = sample(logits, draws[position]) if feed == "sample" else np.argmax(logits, -1)
        fed[position] = np.where(fed_back[position], own, targets[position])
    assert ((fed != targets)[:-1] & (targets[1:] != PAD)).sum() > 3

    def loss():
        logits = plain_logits(decoder, batch, fed, keep)
        return -tf.reduce_sum(caption_log_probability(logits, targets))

    assert_gradients_of(loss, decoder, gradients)


@pytest.mark.parametrize("kind", KINDS)
def test_scst_samples_from_and_differentiates_one_distribution(kind):
    """The same masks, temperature and bans on both sides, and none for the greedy caption."""
    decoder, batch = tiny(kind), {**features(3), "references": REFERENCES}
    objective = SelfCritical(made_up_reward, max_length=4, samples=3, temperature=1.5)
    gradients, means = training_gradients(decoder, objective, batch)

    noise, sampled = noise_of([0, 1, 2]), np.zeros((4, 3, 3), np.int32)
    keep, draws = noise.dropout(0.25, 4, 3, UNITS), noise.uniform(Purpose.WORD, 4, 3, 2)

    def logits():
        return ban(plain_logits(decoder, batch, sampled, keep) / 1.5)

    for position in range(4):
        sampled[position] = sample(logits()[position], draws[position])
    sampled = until_eos(sampled)
    reward, baseline = reward_of(sampled), reward_of(until_eos(plain_greedy(decoder, batch, 4)))

    def loss():
        return -tf.reduce_sum((reward - baseline) * caption_log_probability(logits(), sampled))

    total = assert_gradients_of(loss, decoder, gradients)
    entropy = -np.sum(tf.nn.softmax(logits()) * tf.nn.log_softmax(logits()), axis=-1)
    assert {name: float(it.total / it.count) for name, it in means.items()} == pytest.approx(
        {
            "loss": total / 9,
            "reward": np.mean(reward),
            "baseline_reward": np.mean(baseline),
            "advantage": np.mean(reward - baseline),
            "zero_advantage": np.mean(np.abs(reward - baseline) < 1e-6),
            "entropy": entropy[sampled != PAD].mean(),
            "length": np.sum(sampled > EOS) / 9,
        },
        abs=1e-4,
    )


def test_the_gradient_at_the_logits_is_equation_9():
    class Probed(FC):
        """Adds zeros to the logits that are differentiated, and so receives their gradient."""

        def __init__(self, *args):
            super().__init__(*args)
            self.probe = self.add_weight((5, 1, 2, 9))

        def logits(self, output, keep):
            logits = super().logits(output, keep)
            is_a_step = logits.shape.rank == 3
            return logits if is_a_step else logits + tf.reshape(self.probe, logits.shape)

    decoder, batch = tiny(Probed, dropout=0), features(1)
    probe = decoder.probe.value
    probe.assign(tf.zeros_like(probe))
    words = padded([[[5, 7, EOS], [4, 4, 8, 6, 5]]], 5).transpose(2, 0, 1)
    # What is forced after the first EOS must not be read.
    forced = np.where(words == PAD, 6, words)
    objective = SelfCritical(made_up_reward, max_length=5, samples=2)
    with tf.GradientTape() as tape:
        means = objective(
            decoder, as_tensors({**batch, "forced": forced, "weight": [1.0]}), noise_of([0])
        )
    gradient = tape.gradient(means["loss"].total, probe).numpy()

    advantage = reward_of(words) - reward_of(until_eos(plain_greedy(decoder, batch, 5)))
    p = tf.nn.softmax(ban(plain_logits(decoder, batch, words))).numpy()
    equation_9 = advantage.numpy()[..., None] * (p - np.eye(9)[words])
    np.testing.assert_allclose(gradient[words != PAD], equation_9[words != PAD], atol=1e-5)
    assert abs(gradient[2, 0, 0, EOS]) > 0.01
    assert not gradient[3:, 0, 0].any()


@pytest.mark.parametrize("kind", PUBLISHED)
def test_the_expected_gradient_is_the_exact_gradient_of_the_expected_reward(kind):
    words = every_caption()
    decoder, same_masks = tiny(kind, words=7), [0] * 40
    batch = {name: np.repeat(it, 40, axis=0) for name, it in features(1).items()}
    keep = noise_of(same_masks).dropout(0.25, 3, 1, UNITS)

    def probabilities():
        logits = ban(plain_logits(decoder, batch, words, keep) / 0.8)
        return tf.exp(caption_log_probability(logits, words))

    assert float(tf.reduce_sum(probabilities())) == pytest.approx(1, abs=1e-5)
    gradients, _ = training_gradients(
        decoder,
        SelfCritical(made_up_reward, max_length=3, samples=1, temperature=0.8),
        {
            **batch,
            "references": np.zeros((40, 1, 1), np.int32),
            "forced": words,
            "example_id": same_masks,
            "weight": probabilities()[:, 0].numpy(),
        },
    )
    assert_gradients_of(
        lambda: -tf.reduce_sum(probabilities() * reward_of(words)), decoder, gradients
    )


@pytest.mark.parametrize(
    ("objective", "count"), [(CrossEntropy(5), 19), (SelfCritical(made_up_reward, 4, 2), 6)]
)
def test_fit_divides_by_the_tokens_for_xe_and_by_the_captions_for_scst(objective, count):
    decoder, batch = tiny(FC), {**features(3), "references": REFERENCES}
    gradients, _ = training_gradients(decoder, objective, batch)
    before = [weight.numpy() for weight in decoder.trainable_weights]
    of_unknown_size = tf.data.Dataset.from_tensor_slices(batch).batch(8)
    compiled(decoder, objective).fit(of_unknown_size, shuffle=False, verbose=0)
    for old, new, gradient in zip(before, decoder.trainable_weights, gradients, strict=True):
        np.testing.assert_allclose(old - new.numpy(), gradient / count, atol=1e-5)


def test_the_attentions_own_gradient_is_that_of_its_formula():
    """The plain references above share it, so it is checked here."""
    chance = np.random.default_rng(0)
    *inputs, upstream = (
        tf.constant(chance.normal(size=it), tf.float32)
        for it in [(2, 4, 5), (2, 3, 5), (5,), (2, 3, 4)]
    )
    keys, queries, w = inputs
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        ours = attention._scores(*inputs)
        plain = tf.einsum("irku,u->irk", tf.tanh(keys[:, None] + queries[:, :, None]), w)
    gradients = (tape.gradient(it, inputs, upstream) for it in (ours, plain))
    for found, wanted in zip(*gradients, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_loss_scaling_optimizer_takes_the_same_step():
    batch, steps = {**features(3), "references": REFERENCES}, []
    for wrap in (lambda optimizer: optimizer, keras.optimizers.LossScaleOptimizer):
        captioner = Captioner(tiny(FC))
        captioner.compile(wrap(keras.optimizers.SGD(1.0)), CrossEntropy(5), run_eagerly=True)
        captioner.fit(tf.data.Dataset.from_tensors(batch), shuffle=False, verbose=0)
        steps.append(captioner.decoder.to_logits.kernel - tiny(FC).to_logits.kernel)
    assert np.abs(steps[0]).max() > 0.01
    np.testing.assert_allclose(*steps, atol=1e-5)


@pytest.mark.parametrize("on_host", [False, True])
def test_micro_batches_take_the_same_step(on_host):
    def reward(captions, batch):
        return made_up_reward(captions, batch)

    reward.runs_on_host, steps = on_host, []
    batch = {**features(3), "references": REFERENCES}
    for parts in (1, 2):
        objective = SelfCritical(reward, 4, 2)
        captioner = compiled(tiny(FC), objective, run_eagerly=True, micro_batches=parts)
        captioner.fit(tf.data.Dataset.from_tensors(batch), shuffle=False, verbose=0)
        steps.append(captioner.decoder.to_logits.kernel - tiny(FC).to_logits.kernel)
    assert objective.needs_host == on_host
    assert np.abs(steps[0]).max() > 0.01
    np.testing.assert_allclose(*steps, atol=1e-5)


@pytest.mark.parametrize(("precision", "rounding"), [("bfloat16", 0.05), ("float16", 0.005)])
def test_mixed_precision_rounds_the_gradient_and_loses_no_small_one(precision, rounding):
    """Without loss scaling, float16 would flush gradients of this size to zero."""
    batch = as_tensors({**features(3), "references": REFERENCES, "weight": [1e-8] * 3})
    captioner, scale = Captioner(tiny(PUBLISHED[2])), 2.0**24
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), scale)
    captioner.compile(optimizer, CrossEntropy(5), precision=precision)
    (rounded, means), (exact, _) = (captioner.gradients(batch, exact=it) for it in (False, True))
    assert means["loss"].total.dtype == tf.float32
    for ours, theirs in zip(rounded, exact, strict=True):
        assert 0 < np.linalg.norm(ours / scale - theirs) < rounding * np.linalg.norm(theirs)


def test_a_layer_that_was_not_built_is_named_as_the_cause():
    class Unbuilt(FC):
        def __init__(self, *args):
            super().__init__(*args)
            self.image_embedding = keras.layers.Dense(self.units)

    batch = as_tensors({**features(3), "references": REFERENCES})
    with pytest.raises(ValueError, match=r"build\(input_shape\)"):
        compiled(tiny(Unbuilt), CrossEntropy(5)).gradients(batch)
