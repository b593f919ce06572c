"""Each baseline against its definition, and against the exact gradient by enumeration."""

import numpy as np
import pytest
import tensorflow as tf
from forced_samples import force_samples
from gradient_checks import (
    BATCH,
    assert_gradients_of,
    check_by_enumeration,
    made_up_reward,
    reward_of,
    rng_of,
    training_gradients,
    until_eos,
)
from tiny_models import as_tensors, ban, compiled, padded, plain_logits, plain_steps, tiny

from tfscst import FC, Att2in, SelfCritical, Transformer, beam_search
from tfscst.text.vocabulary import EOS, PAD, UNKNOWN
from tfscst.training.validation import GradientVariance

UNBIASED = ["none", "learned", "beam", "time_dependent", "control_variate", "leave_one_out"]
SAMPLES = padded(
    [[[5, 7, EOS], [4, 4, 8, 6]], [[EOS], [8, 6, 6, EOS]], [[7, EOS], [6, 5, 4, 4]]], length=4
).transpose(2, 0, 1)


@pytest.mark.parametrize("kind", [Att2in, Transformer])
@pytest.mark.parametrize("baseline", UNBIASED)
def test_an_unbiased_baseline_gives_the_exact_gradient(kind, baseline):
    check_by_enumeration(kind, baseline)


@pytest.mark.soak
@pytest.mark.parametrize("kind", [Att2in, Transformer])
@pytest.mark.parametrize("baseline", UNBIASED)
def test_it_does_so_under_xla_too(kind, baseline):
    check_by_enumeration(kind, baseline, use_xla=True)


def test_true_scst_is_biased_and_the_enumeration_sees_it():
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_by_enumeration(FC, "true_scst", lookahead=0)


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
    ("kind", "name"),
    [*((FC, name) for name in (*UNBIASED, "true_scst")), (Transformer, "true_scst")],
)
def test_each_baseline_follows_its_definition(kind, name):
    decoder, rng = tiny(kind), rng_of([0, 1, 2])
    objective = SelfCritical(made_up_reward, 4, 2, baseline=name, baseline_beam=3)
    gradients, _ = training_gradients(decoder, force_samples(objective, SAMPLES), BATCH)
    own = gradients[len(decoder.trainable_weights) :]
    with tf.GradientTape() as tape:
        advantage = advantages(name, decoder, objective.weights) * tf.cast(
            SAMPLES != PAD, "float32"
        )
        squares = tf.reduce_sum(advantage**2)

    def loss():
        log_p = tf.nn.log_softmax(ban(plain_logits(decoder, BATCH, SAMPLES, rng)))
        return -tf.reduce_sum(advantage.numpy() * tf.gather(log_p, SAMPLES, batch_dims=3))

    assert_gradients_of(loss, decoder, gradients)
    regressed = tape.gradient(
        squares, [weight.value for weight in objective.weights.values()] or [squares]
    )
    assert bool(own) == (name in ("learned", "control_variate"))
    for found, wanted in zip(own, regressed, strict=False):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_true_scst_that_looks_to_the_length_limit_is_time_dependent():
    true, dependent = (
        training_gradients(tiny(FC), SelfCritical(made_up_reward, 4, 2, **options), BATCH)[0]
        for options in ({"baseline": "true_scst", "lookahead": 4}, {"baseline": "time_dependent"})
    )
    for found, wanted in zip(true, dependent, strict=True):
        assert np.abs(wanted).max() > 0
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(FC, "greedy"), (FC, "beam"), (FC, "time_dependent"), (Transformer, "greedy")],
)
def test_the_curriculum_trains_a_references_start_by_xe_and_samples_the_rest(kind, name):
    references = padded([[[6, 20, 7, EOS]], [[8, EOS]], [[4, 5, 6, 7, 8, EOS]]], 6)
    decoder, rng = tiny(kind), rng_of([0, 1, 2])
    objective = SelfCritical(
        made_up_reward, 4, 2, 0.7, baseline=name, baseline_beam=1, curriculum=True
    )
    drawn = np.where(SAMPLES == PAD, 5, SAMPLES)
    force_samples(objective, drawn)
    batch = BATCH | {"references": references}
    gradients, _ = training_gradients(decoder, objective, batch, use_xla=name == "time_dependent")

    # All but each reference's last word, after the cut at four words.
    prefix = padded([[[6, UNKNOWN]], [[]], [[4, 5, 6]]], 4).transpose(2, 0, 1)
    words, given = until_eos(np.where(prefix != PAD, prefix, drawn)), np.sum(prefix != PAD, axis=0)
    kept = [np.maximum(given, position * (name == "time_dependent")) for position in range(4)]
    advantage = reward_of(words).numpy() - np.stack(
        [completed(decoder, words, prefix) for prefix in kept]
    )

    def loss():
        logits = plain_logits(decoder, batch, words, rng)
        plain, policy = (
            tf.gather(tf.nn.log_softmax(values), words, batch_dims=3)
            for values in (logits, ban(logits / 0.7))
        )
        terms = tf.where(prefix != PAD, plain, advantage * policy)
        return -tf.reduce_sum(tf.where(words != PAD, terms, 0.0))

    assert_gradients_of(loss, decoder, gradients)


def test_the_gradients_variance_is_numpys():
    captioner = compiled(tiny(FC), SelfCritical(made_up_reward, 4, 2, baseline="learned"))
    batches = [as_tensors(BATCH | {"example_id": np.arange(3) + 3 * index}) for index in range(4)]
    found = GradientVariance(captioner).measure(batches)
    each = [
        np.concatenate([np.ravel(gradient) for gradient in captioner.gradients(b)[0][:-2]])
        for b in batches
    ]
    assert found == pytest.approx(np.var(np.array(each) / 6, axis=0, ddof=1).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"baseline": "gredy"}, "Did you mean 'greedy'"), ({"baseline": "leave_one_out"}, "two")],
)
def test_an_impossible_baseline_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SelfCritical(made_up_reward, samples=1, **options)
