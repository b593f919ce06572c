"""HSG's gradients, against plain differentiation and exact enumeration."""

import numpy as np
import pytest
import tensorflow as tf
from forced_samples import force_samples
from gradient_checks import (
    BATCH,
    LAMBDA,
    REFERENCES,
    assert_gradients_of,
    check_by_enumeration,
    check_guided_cross_entropy,
    made_up_reward,
    reward_of,
    rng_of,
    student_and_teacher,
    training_gradients,
    until_eos,
    xe_targets,
)
from tiny_models import (
    LSTMS,
    WITH_OPTIONS,
    UsersGRU,
    as_captions,
    as_tensors,
    caption_log_probability,
    compiled,
    features,
    padded,
    plain_greedy,
    plain_logits,
    plain_state_losses,
    tiny,
)

from tfscst import (
    FC,
    Att2all,
    Att2in,
    CrossEntropy,
    Guidance,
    SelfCritical,
    Transformation,
    Transformer,
    UpDown,
    as_student,
    as_teacher,
    beam_search,
)
from tfscst.models.weights import named_weights, values_of
from tfscst.text.vocabulary import EOS, PAD
from tfscst.training.objectives import hsg
from tfscst.training.objectives.hsg import StateLosses


@pytest.mark.parametrize("kind", [*LSTMS, *WITH_OPTIONS, UsersGRU])
def test_the_expected_gradient_is_the_exact_gradient_of_the_guided_objective(kind):
    check_by_enumeration(kind, guided=True, use_xla=kind is UpDown)


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        pytest.param(
            StateLosses, "from_each_token_on", lambda losses: 0 * losses, id="no reward term"
        ),
        pytest.param(hsg, "squared_distance", tf.stop_gradient, id="no direct term"),
        pytest.param(
            StateLosses,
            "from_each_token_on",
            lambda losses: tf.concat([losses[..., 1:], 0 * losses[..., :1]], axis=-1),
            id="the sum starts a step late",
        ),
    ],
)
def test_the_enumeration_catches(owner, name, fault, monkeypatch):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: fault(right(*arguments)))
    with pytest.raises(AssertionError, match="Mismatched elements"):
        check_by_enumeration(FC, guided=True)


def test_a_centred_penalty_has_no_bias():
    check_by_enumeration(FC, guided=True, centre_penalty=True)


def test_a_mean_that_includes_the_sample_itself_would_have_one(monkeypatch):
    monkeypatch.setattr(
        hsg, "mean_of_other_samples", lambda values, _: tf.reduce_mean(values, 1, keepdims=True)
    )
    with pytest.raises(AssertionError, match="Mismatched elements"):
        check_by_enumeration(FC, guided=True, centre_penalty=True)


def test_a_penalty_is_centred_on_the_other_samples_that_are_as_long():
    mask = tf.constant([[[1.0, 1, 1], [1, 1, 0], [1, 0, 0]]])
    penalty = tf.constant([[[9.0, 5, 1], [4, 2, 0], [1, 0, 0]]])
    means = hsg.mean_of_other_samples(penalty, mask) * mask
    assert means.numpy().tolist() == [[[2.5, 2, 0], [5, 5, 0], [6.5, 0, 0]]]


def test_equal_samples_pay_no_centred_penalty_and_one_sample_is_refused():
    student, teacher = student_and_teacher(FC)
    student.dropout, guidance = 0, Guidance(teacher, LAMBDA, centre_penalty=True)
    words = padded([[[5, 7, EOS]] * 2] * 3, 4).transpose(2, 0, 1)
    objective = SelfCritical(made_up_reward, 4, 2, guidance=guidance)
    _, means = training_gradients(student, force_samples(objective, words), BATCH)
    assert float(means["state_penalty"].total) < 1e-5 < float(means["state_loss"].total)
    with pytest.raises(ValueError, match="centre_penalty need two samples"):
        SelfCritical(made_up_reward, 4, 1, guidance=guidance)


def test_a_word_is_charged_for_the_states_that_have_read_it_and_no_others():
    """Charging for earlier states adds noise but no bias, so the enumeration cannot see it."""
    student, teacher = student_and_teacher(FC)
    captions = [[[5, 7, EOS], [EOS]], [[4, 4, 8, 6], [6, EOS]], [[8, 7, 6, EOS], [5, EOS]]]
    words = padded(captions, 4).transpose(2, 0, 1)
    objective = SelfCritical(made_up_reward, 4, 2, guidance=Guidance(teacher, LAMBDA))
    _, means = training_gradients(student, force_samples(objective, words), BATCH)

    losses = plain_state_losses(student, teacher, BATCH, words).numpy()
    # losses[0] is the initial state's, losses[1] has read BOS, and losses[2] the first word.
    penalty = sum(LAMBDA * losses[2 + position :].sum() for position in range(4))
    greedy = until_eos(plain_greedy(student, as_tensors(BATCH), 4))
    tokens = (words != PAD).sum(axis=0)
    earned = np.sum(np.abs(reward_of(words) - reward_of(greedy)) * tokens)
    logs = {name: float(mean.total / mean.count) for name, mean in means.items() if "state" in name}
    assert logs == pytest.approx(
        {
            "state_loss": losses.sum() / (tokens + 1).sum(),
            "state_penalty": penalty / tokens.sum(),
            "state_share": penalty / (penalty + earned),
        },
        rel=1e-4,
    )


@pytest.mark.parametrize("kind", [FC, UpDown])
def test_guided_xe_has_both_decoders_read_the_same_words(kind):
    check_guided_cross_entropy(kind)


def test_xe_trains_every_weight_of_the_teacher():
    teacher, targets = tiny(FC, role=as_teacher), xe_targets()
    gradients, _ = training_gradients(teacher, CrossEntropy(5), BATCH)

    def loss():
        logits = plain_logits(teacher, as_tensors(BATCH), targets, rng_of([0, 1, 2]))
        return -tf.reduce_sum(caption_log_probability(logits, targets))

    assert_gradients_of(loss, teacher, gradients)


def changed_by_fit(decoder, objective, *others):
    """Takes two steps. Returns the change of each weight that changed, in each of the models."""
    before = [values_of(named_weights(model)) for model in (decoder, *others)]
    of_unknown_size = tf.data.Dataset.from_tensor_slices(BATCH).batch(8).repeat(2)
    compiled(decoder, objective, run_eagerly=True).fit(of_unknown_size, shuffle=False, verbose=0)
    after = [values_of(named_weights(model)) for model in (decoder, *others)]
    return [
        {name: new[name] - old[name] for name in old if (new[name] != old[name]).any()}
        for old, new in zip(before, after, strict=True)
    ]


@pytest.mark.slow
def test_without_weight_guided_scst_is_plain_scst_and_the_teacher_never_changes():
    def steps(weight):
        student, teacher = student_and_teacher(FC)
        guide = None if weight is None else Guidance(teacher, weight)
        objective = SelfCritical(made_up_reward, 4, 3, guidance=guide)
        of_student, of_teacher = changed_by_fit(student, objective, teacher)
        assert len(of_student) == len(student.trainable_weights)
        assert not of_teacher
        return np.concatenate([array.ravel() for array in of_student.values()])

    plain = steps(None)
    np.testing.assert_allclose(steps(0), plain, atol=1e-5)
    assert np.abs(steps(LAMBDA) - plain).max() > 0.1


def test_the_transformation_stage_trains_that_network_alone_on_l_0():
    student, teacher = student_and_teacher(UpDown)
    _, means = training_gradients(student, Transformation(teacher), BATCH)
    first = plain_state_losses(student, teacher, BATCH, xe_targets())[0, :, 0]
    assert list(map(float, means["loss"])) == pytest.approx([np.sum(first), 3])
    of_student, of_teacher = changed_by_fit(student, Transformation(teacher), teacher)
    assert sorted(of_student) == [
        f"initial_state.{layer}.{part}"
        for layer in ("first", "second")
        for part in ("bias", "kernel")
    ]
    assert not of_teacher


@pytest.mark.parametrize("kind", LSTMS)
def test_the_teachers_captions_depend_on_the_references_and_the_students_do_not(kind):
    student, teacher = student_and_teacher(kind)
    replaced = BATCH | {"references": REFERENCES[::-1]}

    def captions(decoder, batch):
        ids, scores = beam_search(decoder, as_tensors(batch), width=2, max_length=4)
        return ids.numpy().tolist(), scores.numpy().tolist()

    assert captions(student, BATCH) == captions(student, replaced) == captions(student, features(3))
    assert captions(teacher, BATCH) != captions(teacher, replaced)


@pytest.mark.parametrize("kind", [Att2all, UsersGRU])
def test_a_new_student_is_the_teachers_decoder(kind):
    teacher, batch = tiny(kind, seed=1, role=as_teacher), as_tensors(BATCH)
    student, words = as_student(tiny(kind), teacher), as_captions(xe_targets())
    start = teacher.initial_hidden(batch)
    ours, theirs = (
        model.score(model.begin(batch, start), words).hidden for model in (student, teacher)
    )
    np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(ValueError, match="one class and size"):
        as_student(tiny(Att2in), teacher)


def test_roles_cannot_be_mixed_up():
    student, teacher = student_and_teacher(FC)
    for make, decoder in ((as_student, teacher), (as_teacher, student)):
        with pytest.raises(ValueError, match="a teacher or a student already"):
            make(decoder)
    for make in (Transformation, lambda model: Guidance(model, LAMBDA)):
        with pytest.raises(ValueError, match="as_teacher"):
            make(student)


@pytest.mark.parametrize("role", [as_teacher, as_student])
def test_a_transformer_is_refused(role):
    with pytest.raises(ValueError, match="recurrent hidden state, which Transformer does not have"):
        tiny(Transformer, role=role)
