"""The Keras model: its step, its precisions, and `evaluate` and `predict`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import BATCH, REFERENCES, made_up_reward, training_gradients, xe_targets
from tiny_models import (
    FEATURE_SIZE,
    REGIONS,
    UsersGRU,
    as_tensors,
    caption_log_probability,
    compiled,
    features,
    plain_logits,
    tiny,
)

from tfscst import FC, Att2all, Captioner, CrossEntropy, SelfCritical, Transformer, beam_search
from tfscst.support.precision import computing_in


@pytest.mark.parametrize(
    ("objective", "count"), [(CrossEntropy(5), 19), (SelfCritical(made_up_reward, 4, 2), 6)]
)
@pytest.mark.slow
def test_fit_divides_by_the_tokens_for_xe_and_by_the_captions_for_scst(objective, count):
    decoder, batch = tiny(FC), {**features(3), "references": REFERENCES}
    gradients, _ = training_gradients(decoder, objective, batch)
    before = [weight.numpy() for weight in decoder.trainable_weights]
    of_unknown_size = tf.data.Dataset.from_tensor_slices(batch).batch(8)
    compiled(decoder, objective).fit(of_unknown_size, shuffle=False, verbose=0)
    for old, new, gradient in zip(before, decoder.trainable_weights, gradients, strict=True):
        np.testing.assert_allclose(old - new.numpy(), gradient / count, atol=1e-5)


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


@pytest.mark.parametrize("kind", [Att2all, Transformer, UsersGRU])
@pytest.mark.parametrize(("precision", "rounding"), [("bfloat16", 0.05), ("float16", 0.005)])
def test_mixed_precision_rounds_the_gradient_and_loses_no_small_one(kind, precision, rounding):
    """Without loss scaling, float16 would flush gradients of this size to zero."""
    batch = as_tensors({**features(3), "references": REFERENCES, "weight": [1e-8] * 3})
    keras.utils.set_random_seed(0)  # `tiny`'s large weights would multiply the rounding
    captioner, scale = Captioner(kind(9, FEATURE_SIZE, REGIONS, 16, 0.25)), 2.0**24
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), scale)
    captioner.compile(optimizer, CrossEntropy(5), precision=precision)
    (rounded, means), (exact, _) = (
        captioner.gradients(batch, exact=exact) for exact in (False, True)
    )
    assert means["loss"].total.dtype == tf.float32
    ours, theirs = (np.concatenate([np.ravel(part) for part in side]) for side in (rounded, exact))
    error = np.linalg.norm(ours / scale - theirs) / np.linalg.norm(theirs)
    assert rounding / 100 < error < rounding


def test_a_layer_that_was_not_built_is_named_as_the_cause():
    class Unbuilt(FC):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.image_embedding = keras.layers.Dense(self.units)

    batch = as_tensors({**features(3), "references": REFERENCES})
    with pytest.raises(ValueError, match=r"build\(input_shape\)"):
        compiled(tiny(Unbuilt), CrossEntropy(5)).gradients(batch)


def test_mixed_precision_reaches_the_products_of_stock_layers_and_then_leaves_them():
    decoder = tiny(UsersGRU)

    def dtypes_of_products():
        graph = (
            tf.function(lambda: decoder(as_tensors(BATCH)), autograph=False)
            .get_concrete_function()
            .graph
        )
        definition = graph.as_graph_def()
        nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
        return {tf.as_dtype(node.attr["T"].type).name for node in nodes if node.op == "MatMul"}

    with computing_in("bfloat16", decoder):
        assert dtypes_of_products() == {"bfloat16"}
    assert dtypes_of_products() == {"float32"}


@pytest.mark.parametrize("kind", [FC, Transformer, UsersGRU])
def test_kerass_global_policy_is_the_default_precision(kind, request):
    request.addfinalizer(lambda: keras.config.set_dtype_policy("float32"))
    keras.config.set_dtype_policy("mixed_bfloat16")
    captioner = compiled(tiny(kind), CrossEntropy(5))
    gradients, _ = captioner.gradients(as_tensors(BATCH))
    assert captioner.precision == "bfloat16"
    assert {gradient.dtype for gradient in gradients} == {tf.float32}


def test_evaluate_and_validation_data_give_the_loss_a_token_without_dropout():
    """The batches are uneven, so a mean of their means would differ."""
    captioner = compiled(decoder := tiny(FC), CrossEntropy(5), run_eagerly=True)
    captioner.objective.feedback.assign(0.5)
    history = captioner.fit(BATCH, batch_size=2, validation_data=BATCH, verbose=0).history
    log_p = caption_log_probability(plain_logits(decoder, BATCH, xe_targets()), xe_targets())
    dataset = tf.data.Dataset.from_tensor_slices(BATCH).batch(2)
    assert captioner.evaluate(dataset, return_dict=True, verbose=0) == pytest.approx(
        {"loss": -np.sum(log_p) / 19, "length": 15 / 5}, rel=1e-5
    )
    assert history["val_loss"] == pytest.approx([-np.sum(log_p) / 19], rel=1e-5)
    assert captioner.optimizer.iterations == 2


def test_evaluate_rewards_on_the_host_too():
    def on_host(captions, batch):
        return made_up_reward(captions.numpy(), batch)

    on_host.runs_on_host = True
    whole, split = (
        compiled(tiny(FC), SelfCritical(reward, 4, 2), run_eagerly=True).evaluate(
            BATCH, return_dict=True, verbose=0
        )
        for reward in (made_up_reward, on_host)
    )
    assert whole["reward"] != whole["baseline_reward"]
    assert split == pytest.approx(whole, abs=1e-5)


def test_predict_searches_without_being_compiled_or_given_references():
    decoder, batch = tiny(Att2all, seed=2), features(4)
    found = Captioner(decoder, beam=3, max_length=6).predict(batch, batch_size=2, verbose=0)
    np.testing.assert_array_equal(found, beam_search(decoder, as_tensors(batch), 3, 6).ids[:, 0])
    assert len(np.unique(found, axis=0)) > 1


def test_a_checkpoint_callback_saves_a_captioner_that_loads(tmp_path):
    captioner = Captioner(tiny(FC), seed=3, beam=2, name="birds")
    captioner.compile(keras.optimizers.Adam(), SelfCritical(made_up_reward, 4, 2), run_eagerly=True)
    captioner.fit(
        BATCH, callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / "a.keras")], verbose=0
    )
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    assert (loaded.name, loaded.seed, loaded.beam, loaded.compiled) == ("birds", 3, 2, False)
    np.testing.assert_array_equal(loaded(BATCH), captioner(BATCH))


def test_a_mirrored_strategy_of_one_device_trains():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        captioner = Captioner(FC(7, 3, 4, 2, 0.0))
        captioner.compile(keras.optimizers.SGD(0.5), CrossEntropy(2, feed=None))
    batch = {"mean": np.ones((2, 3), "f4"), "references": np.array([[[4, 2]]] * 2)}
    history = captioner.fit(tf.data.Dataset.from_tensors(batch), epochs=2, verbose=0).history
    assert history["loss"][1] < history["loss"][0]
