"""Each baseline against its definition, and against the exact gradient by enumeration."""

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
)
from tiny_models import (
    UNITS,
    as_tensors,
    ban,
    caption_log_probability,
    compiled,
    every_caption,
    features,
    padded,
    plain_logits,
    plain_steps,
    tiny,
)

from tfscst import FC, Att2in, SelfCritical, beam_search
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN
from tfscst.training.variance import GradientVariance

BATCH = {**features(3), "references": REFERENCES}
SAMPLES = padded(
    [[[5, 7, EOS], [4, 4, 8, 6]], [[EOS], [8, 6, 6, EOS]], [[7, EOS], [6, 5, 4, 4]]], length=4
).transpose(2, 0, 1)


def gradients_of(decoder, objective, batch, jit_compile=True):
    """Gives a learned baseline weights other than its first ones."""
    captioner = compiled(decoder, objective)
    for weight in objective.weights.values():
        weight.assign(np.random.default_rng(0).normal(0, 0.02, weight.shape))
    function = tf.function(captioner.gradients, jit_compile=jit_compile, autograph=False)
    gradients, means = function(as_tensors(batch))
    count = len(decoder.trainable_weights)
    return gradients[:count], gradients[count:], means


def check_by_enumeration(baseline, **options):
    """For `leave_one_out`, each image is one of the 1,600 pairs of captions."""
    decoder, words = tiny(Att2in, words=7), every_caption()
    if baseline == "leave_one_out":
        words = np.concatenate([np.repeat(words, 40, axis=1), np.tile(words, (1, 40, 1))], axis=2)
    _, count, samples = words.shape
    batch = {name: np.repeat(it, count, axis=0) for name, it in features(1).items()}
    keep = noise_of([0]).dropout(0.25, 3, samples, UNITS)

    def probabilities():
        log_p = caption_log_probability(ban(plain_logits(decoder, batch, words, keep) / 0.8), words)
        return tf.exp(tf.reduce_sum(log_p, axis=1, keepdims=True))

    given = {"forced": words, "example_id": [0] * count, "weight": probabilities()[:, 0].numpy()}
    assert given["weight"].sum() == pytest.approx(1, abs=1e-5)
    objective = SelfCritical(made_up_reward, 3, samples, 0.8, baseline=baseline, **options)
    batch["references"] = np.zeros((count, 1, 1), np.int32)
    gradients, *_ = gradients_of(decoder, objective, batch | given)
    assert_gradients_of(
        lambda: -tf.reduce_sum(probabilities() * reward_of(words)), decoder, gradients
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "baseline", ["none", "learned", "beam", "time_dependent", "control_variate", "leave_one_out"]
)
def test_an_unbiased_baseline_gives_the_exact_gradient(baseline):
    check_by_enumeration(baseline)


@pytest.mark.slow
def test_true_scst_is_biased_and_the_enumeration_sees_it():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_by_enumeration("true_scst", lookahead=0)


def completed(decoder, words, kept):
    """Returns the reward of each row's first `kept` words, completed greedily."""
    words = words.copy()
    for position in range(len(words)):
        best = np.argmax(ban(plain_logits(decoder, BATCH, words))[position], axis=-1)
        words[position] = np.where(position < kept, words[position], best)
    return reward_of(until_eos(words)).numpy()


def advantages(name, decoder, weights):
    """A_t, from the table in docs/methods.md, with n = 1."""
    reward = reward_of(SAMPLES).numpy()
    by_prefix = np.stack([completed(decoder, SAMPLES, kept) for kept in range(5)])
    if name == "learned":
        hidden = tf.stack([step.hidden for step in plain_steps(decoder, BATCH, SAMPLES)])
        kernel, bias = weights["baseline.kernel"], weights["baseline.bias"]
        return reward - 10 * (tf.reduce_sum(hidden * kernel, axis=-1) + bias)
    if name == "control_variate":
        return reward - (1 + 30 * weights["baseline.change"]) * by_prefix[0]
    if name == "beam":
        searched = made_up_reward(beam_search(decoder, as_tensors(BATCH), 3, 4).ids, None)
        assert not np.allclose(searched, by_prefix[0])
        return reward - searched
    return {
        "none": reward,
        "leave_one_out": reward - reward[:, ::-1],
        "time_dependent": reward - by_prefix[:4],
        "true_scst": by_prefix[[2, 3, 4, 4]] - by_prefix[:4],
    }[name]


@pytest.mark.parametrize(
    "name",
    ["none", "learned", "beam", "time_dependent", "true_scst", "control_variate", "leave_one_out"],
)
def test_each_baseline_follows_its_definition(name):
    decoder, keep = tiny(FC, seed=3), noise_of([0, 1, 2]).dropout(0.25, 4, 2, UNITS)
    objective = SelfCritical(made_up_reward, 4, 2, baseline=name, baseline_beam=3)
    gradients, own, _ = gradients_of(decoder, objective, BATCH | {"forced": SAMPLES}, False)
    with tf.GradientTape() as tape:
        advantage = advantages(name, decoder, objective.weights) * tf.cast(
            SAMPLES != PAD, "float32"
        )
        squares = tf.reduce_sum(advantage**2)

    def loss():
        log_p = tf.nn.log_softmax(ban(plain_logits(decoder, BATCH, SAMPLES, keep)))
        return -tf.reduce_sum(advantage.numpy() * tf.gather(log_p, SAMPLES, batch_dims=3))

    assert_gradients_of(loss, decoder, gradients)
    regressed = tape.gradient(squares, [it.value for it in objective.weights.values()] or [squares])
    assert bool(own) == (name in ("learned", "control_variate"))
    for found, wanted in zip(own, regressed, strict=False):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_true_scst_that_looks_to_the_length_limit_is_time_dependent():
    true, dependent = (
        gradients_of(tiny(FC), SelfCritical(made_up_reward, 4, 2, **options), BATCH, False)[0]
        for options in ({"baseline": "true_scst", "lookahead": 4}, {"baseline": "time_dependent"})
    )
    for found, wanted in zip(true, dependent, strict=True):
        assert np.abs(wanted).max() > 0
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["greedy", *(pytest.param(it, marks=pytest.mark.slow) for it in ("beam", "time_dependent"))],
)
def test_the_curriculum_trains_a_references_start_by_xe_and_samples_the_rest(name):
    references = padded([[[6, 20, 7, EOS]], [[8, EOS]], [[4, 5, 6, 7, 8, EOS]]], 6)
    decoder, keep = tiny(FC), noise_of([0, 1, 2]).dropout(0.25, 4, 2, UNITS)
    objective = SelfCritical(
        made_up_reward, 4, 2, 0.7, baseline=name, baseline_beam=1, curriculum=True
    )
    forced = np.where(SAMPLES == PAD, 5, SAMPLES)
    batch = BATCH | {"references": references, "forced": forced}
    gradients, _ = training_gradients(decoder, objective, batch)

    # All but each reference's last word, after the cut at four words.
    prefix = padded([[[6, UNKNOWN]], [[]], [[4, 5, 6]]], 4).transpose(2, 0, 1)
    words, given = until_eos(np.where(prefix != PAD, prefix, forced)), np.sum(prefix != PAD, axis=0)
    kept = [np.maximum(given, it * (name == "time_dependent")) for it in range(4)]
    advantage = reward_of(words).numpy() - np.stack([completed(decoder, words, it) for it in kept])

    def loss():
        logits = plain_logits(decoder, batch, words, keep)
        plain, policy = (
            tf.gather(tf.nn.log_softmax(it), words, batch_dims=3)
            for it in (logits, ban(logits / 0.7))
        )
        terms = tf.where(prefix != PAD, plain, advantage * policy)
        return -tf.reduce_sum(tf.where(words != PAD, terms, 0.0))

    assert_gradients_of(loss, decoder, gradients)


def test_the_gradients_variance_is_numpys():
    captioner = compiled(tiny(FC), SelfCritical(made_up_reward, 4, 2, baseline="learned"))
    batches = [as_tensors(BATCH | {"example_id": np.arange(3) + 3 * it}) for it in range(4)]
    found = GradientVariance(captioner).measure(batches)
    each = [
        np.concatenate([np.ravel(it) for it in captioner.gradients(b)[0][:-2]]) for b in batches
    ]
    assert found == pytest.approx(np.var(np.array(each) / 6, axis=0, ddof=1).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"baseline": "gredy"}, "Did you mean 'greedy'"), ({"baseline": "leave_one_out"}, "two")],
)
def test_an_impossible_baseline_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SelfCritical(made_up_reward, samples=1, **options)
