"""Each decoder against NumPy written from section 2 of Rennie et al. 2017."""

import numpy as np
import pytest
import tensorflow as tf
from tiny_models import PUBLISHED, UNITS, as_tensors, features, tiny

from tfscst import FC, Att2all, Att2in, InputError
from tfscst.data.vocabulary import BOS
from tfscst.decoding.loop import decode
from tfscst.decoding.sampling import Rollout
from tfscst.models.standardizer import Standardizer
from tfscst.models.weights import assign, named_weights, values_of


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def paper_logits(kind, w, mean, regions, caption):
    """One image and one caption, with I_t as the weighted sum of the regions themselves."""
    W_x = np.split(w["lstm.from_input.kernel"], 5, axis=1)
    W_h = np.split(w["lstm.from_hidden.kernel"], 5, axis=1)
    b = np.split(w["lstm.from_input.bias"], 5)

    def lstm(x, h, c, image_terms=(0, 0, 0, 0, 0)):
        i, f, o, z1, z2 = (x @ W_x[k] + h @ W_h[k] + b[k] + image_terms[k] for k in range(5))
        c = sigmoid(i) * np.maximum(z1, z2) + sigmoid(f) * c
        return sigmoid(o) * np.tanh(c), c

    h = c = np.zeros(UNITS)
    if kind is FC:
        h, c = lstm(mean @ w["image_embedding.kernel"], h, c)
    logits = []
    for word in [BOS, *caption[:-1]]:
        x, to_output = w["embedding.table"][word], 0
        if kind is FC:
            h, c = lstm(x, h, c)
        else:
            keys = regions @ w["attention.to_key.kernel"] + w["attention.to_key.bias"]
            a = np.tanh(keys + h @ w["attention.to_query.kernel"]) @ w["attention.score"]
            alpha = np.exp(a + w["attention.location_bias"][: len(regions)])
            I_t = (alpha / alpha.sum()) @ regions
            terms = list((I_t @ w["attention.to_value.kernel"]).reshape(-1, UNITS))
            if kind is Att2in:
                h, c = lstm(x, h, c, [0, 0, 0, *terms])
            else:
                *into_lstm, to_output = terms
                h, c = lstm(x, h, c, into_lstm)
        logits.append((h + to_output) @ w["to_logits.kernel"])
    return np.array(logits)


@pytest.mark.parametrize("kind", PUBLISHED)
def test_the_decoding_loop_computes_the_papers_equations(kind):
    decoder, batch = tiny(kind), features(3)
    words = np.random.default_rng(1).integers(3, 9, (5, 3, 2), np.int32)
    rollout = Rollout(2, 5, forced=tf.constant(words))
    _, trace = decode(decoder, *decoder.begin(as_tensors(batch)), rollout, traced_rows=2)
    logits = decoder.logits(trace.frames.output, 1.0).numpy()

    w = {name: it.astype("f8") for name, it in values_of(named_weights(decoder)).items()}
    mean = (batch["mean"] - w["standardize_mean.centre"]) * w["standardize_mean.scale"]
    regions = (batch["regions"] - w["standardize_regions.centre"]) * w["standardize_regions.scale"]
    for image, row in np.ndindex(3, 2):
        real = regions[image, : batch["region_count"][image]]
        expected = paper_logits(kind, w, mean[image], real, words[:, image, row])
        np.testing.assert_allclose(logits[:, image, row], expected, atol=2e-5)


def test_dropout_masks_the_hidden_state_but_not_the_attended_feature():
    decoder = tiny(Att2all)
    hidden, attended = tf.ones([1, 1, UNITS]), tf.fill([1, 1, UNITS], 2.0)
    expected = 2 * decoder.to_logits.kernel.numpy().sum(axis=0)
    logits = decoder.logits((hidden, attended), tf.zeros([1, 1, UNITS]))
    np.testing.assert_allclose(logits[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("kind", PUBLISHED)
def test_stored_weights_are_the_whole_model(kind):
    source, target = tiny(kind, seed=1), tiny(kind, seed=2)
    assign(named_weights(target), values_of(named_weights(source)))
    for copied, original in zip(target.weights, source.weights, strict=True):
        np.testing.assert_array_equal(copied, original)


def test_weights_of_another_model_are_refused_by_name():
    with pytest.raises(
        InputError, match=r"attention\.to_value\.kernel is \(6, 10\), not \(6, 30\)"
    ):
        assign(named_weights(tiny(Att2all)), values_of(named_weights(tiny(Att2in))))


def test_standardizing_centres_channels_and_does_not_magnify_a_silent_one():
    values = np.random.default_rng(0).normal([5, -2, 0], [2, 2, 0], (400, 3)).astype("f4")
    layer = Standardizer(3)
    layer.adapt(np.array_split(values, 7))
    result = layer(values).numpy()
    np.testing.assert_allclose(result.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(result.std(axis=0), [1, 1, 0], atol=0.05)
    assert layer.scale[2] < 5 * layer.scale[0]
