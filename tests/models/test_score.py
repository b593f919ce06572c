"""`Decoder.score`, which every objective trains through."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import (
    BATCH,
    REFERENCES,
    assert_gradients_of,
    check_cross_entropy,
    check_scst,
    training_gradients,
    xe_targets,
)
from tiny_models import (
    EVERY_KIND,
    UsersGRU,
    as_captions,
    as_tensors,
    plain_logits,
    plain_steps,
    tiny,
)

from tfscst import FC, CrossEntropy, InputError, SelfCritical, Step, Transformer, beam_search
from tfscst.models.decoder import check_method_names
from tfscst.text.tokenizer import SpecialTokens
from tfscst.text.vocabulary import BOS, EOS, PAD, UNKNOWN


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_log_probabilities_entropy_and_hidden_states_all_have_their_gradients(kind):
    decoder, batch, words = tiny(kind), as_tensors(BATCH), xe_targets()
    upstream = np.random.default_rng(0).normal(size=(3, *words.shape)) * (words != PAD)

    with tf.GradientTape() as tape:
        scored = decoder.score(decoder.begin(batch), as_captions(words))
        found = tf.stack([scored.log_probs, scored.entropy, tf.reduce_sum(scored.hidden**2, -1)])
        total = tf.reduce_sum(tf.transpose(found, [0, 3, 1, 2]) * upstream)
    gradients = list(map(tf.convert_to_tensor, tape.gradient(total, decoder.trainable_weights)))

    def plain():
        log_p = tf.nn.log_softmax(plain_logits(decoder, batch, words))
        hidden = tf.stack([step.hidden for step in plain_steps(decoder, batch, words)])
        entropy = -tf.reduce_sum(tf.exp(log_p) * log_p, axis=-1)
        wanted = [tf.gather(log_p, words, batch_dims=3), entropy, tf.reduce_sum(hidden**2, -1)]
        return tf.reduce_sum(tf.stack(wanted) * upstream)

    assert float(total) == pytest.approx(assert_gradients_of(plain, decoder, gradients), rel=1e-4)
    assert not scored.log_probs.numpy()[REFERENCES[..., :5] == PAD].any()


class CountingFC(FC):
    """An LSTM decoder's subclass with an integer in its state."""

    def start(self, image, hidden):
        return super().start(image, hidden), tf.zeros(tf.shape(hidden)[:2], tf.int32)

    def step(self, image, state, word):
        step = super().step(image, state[0], word / tf.cast(state[1] + 1, tf.float32)[..., None])
        return Step((step.state, state[1] + 1), step.output, step.hidden)


def test_the_replay_carries_integers():
    check_scst(CountingFC)


class Repeating(UsersGRU):
    """Its step computes a shape, which the plain gradient of a loop cannot compile."""

    def step(self, image, state, word):
        repeated = tf.repeat(image[:, None], tf.shape(state)[1], axis=1)
        tiled = tf.tile(image[:, None], [1, tf.shape(state)[1], 1])
        return super().step(image, state, word + repeated * tiled)


class CountingTransformer(Transformer):
    """It changes `start` and `step`, of which the parallel pass knows nothing."""

    def start(self, image, hidden):
        return {"cache": super().start(image, hidden), "sum": hidden}

    def step(self, image, state, word, dropout=None):
        step = super().step(image, state["cache"], word + state["sum"], dropout)
        return step._replace(state={"cache": step.state, "sum": state["sum"] + word})


def test_a_step_that_computes_shapes_trains_compiled():
    check_cross_entropy(Repeating, use_xla=True)


def test_a_transformers_subclass_trains_its_own_step():
    check_cross_entropy(CountingTransformer)


class WithScoreHelper(UsersGRU):
    def score(self, hidden, regions):
        raise AssertionError("this is the user's own helper")


def test_a_method_named_score_must_be_an_override():
    class Overriding(UsersGRU):
        def score(self, image, samples, targets=None): ...

    check_method_names(tiny(Overriding))
    with pytest.raises(InputError, match=r"WithScoreHelper has a `score` of its own"):
        check_method_names(tiny(WithScoreHelper))


@pytest.mark.parametrize("name", ["score", "begin"])
def test_a_layer_that_hides_a_method_is_refused(name):
    decoder = tiny(UsersGRU)
    setattr(decoder, name, keras.layers.Identity())
    with pytest.raises(InputError, match=rf"hides `Decoder.{name}`. Rename it"):
        decoder(as_tensors(BATCH))


def test_a_layer_may_serve_as_one_of_the_five_methods():
    decoder = tiny(UsersGRU)
    decoder.embed = decoder.table
    check_method_names(decoder)


@pytest.mark.parametrize("kind", [FC, Transformer])
def test_no_special_id_is_taken_for_granted(kind):
    """The same model, with its ids shifted by four, and with EOS as the padding too."""
    plain, shifted_ids = tiny(kind), (np.arange(9) + 4) % 9
    pad, bos, eos, unknown = shifted_ids[[PAD, BOS, EOS, UNKNOWN]].tolist()
    other = tiny(kind, special_tokens=SpecialTokens(eos, bos, eos, unknown, (pad, bos, unknown)))
    for weight in other.weights:
        if 9 in weight.shape:
            weight.assign(np.roll(weight.numpy(), 4, list(weight.shape).index(9)))

    def shift(ids):
        return np.where(ids == PAD, eos, shifted_ids[ids]).astype(np.int32)

    ours, theirs = (beam_search(decoder, as_tensors(BATCH), 3, 6) for decoder in (other, plain))
    np.testing.assert_array_equal(ours.ids, shift(theirs.ids.numpy()))
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)

    def logs(decoder, batch):
        """At this temperature a sample is the likeliest token, whatever order the ids are in."""

        def reward(ids, _):
            return tf.ones_like(ids[..., 0], tf.float32)

        policy = SelfCritical(reward, 5, 2, 1e-4, baseline="none", curriculum=True)
        means = (training_gradients(decoder, each, batch)[1] for each in (CrossEntropy(5), policy))
        return np.ravel([mean for of_objective in means for mean in of_objective.values()])

    targets = xe_targets().transpose(1, 2, 0)
    batch = BATCH | {"targets": shift(targets), "target_mask": targets != PAD}
    assert logs(other, batch) == pytest.approx(logs(plain, BATCH), abs=1e-2)
