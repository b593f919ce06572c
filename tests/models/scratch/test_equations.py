"""Each LSTM decoder against NumPy written from the papers' equations."""

import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import REFERENCES
from tiny_models import LSTMS, UNITS, as_tensors, features, tiny

from tfscst import FC, AoA, Att2all, Att2in, UpDown, as_student, as_teacher
from tfscst.models.decoding.rollout import Rollout, generate
from tfscst.models.weights import named_weights, values_of
from tfscst.text.vocabulary import BOS, EOS, PAD, UNKNOWN


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def standard_lstm(W, b, x, h, c):
    i, f, o, z = np.split(np.concatenate([*x, h]) @ np.concatenate(W) + b, 4)
    c = sigmoid(i) * np.tanh(z) + sigmoid(f) * c
    return sigmoid(o) * np.tanh(c), c


def lstm_weights(w, name, *other_inputs):
    kernels = [*other_inputs, f"{name}.from_input", f"{name}.from_hidden"]
    return [w[f"{kernel}.kernel"] for kernel in kernels], w[f"{name}.from_input.bias"]


def weights_and_images(decoder, batch):
    """Returns the weights, and each image's standardised mean feature and real regions."""
    w = {name: array.astype("f8") for name, array in values_of(named_weights(decoder)).items()}
    mean = (batch["mean"] - w["standardize_mean.centre"]) * w["standardize_mean.scale"]
    regions = (batch["regions"] - w["standardize_regions.centre"]) * w["standardize_regions.scale"]
    return w, [(mean[i], regions[i, :count]) for i, count in enumerate(batch["region_count"])]


def updown_logits(w, mean, regions, caption, h):
    """Anderson et al. 2018, with each LSTM reading one concatenated input."""
    first = lstm_weights(w, "attention_lstm", "from_language", "from_mean")
    second = lstm_weights(w, "language_lstm", "attention.to_value")
    (h1, h2), (c1, c2) = np.split(h, 2), np.zeros((2, UNITS))
    logits = []
    for word in [BOS, *caption[:-1]]:
        h1, c1 = standard_lstm(*first, [h2, mean, w["embedding.table"][word]], h1, c1)
        keys = regions @ w["attention.to_key.kernel"] + w["attention.to_key.bias"]
        alpha = softmax(np.tanh(keys + h1 @ w["attention.to_query.kernel"]) @ w["attention.score"])
        h2, c2 = standard_lstm(*second, [alpha @ regions, h1], h2, c2)
        logits.append(h2 @ w["to_logits.kernel"] + w["to_logits.bias"])
    return np.array(logits)


def gated_attention(w, name, query, regions):
    """Huang et al. 2019, with two heads."""
    by_head = (
        np.split(vectors @ w[f"{name}.to_{part}.kernel"], 2, axis=-1)
        for part, vectors in (("query", query), ("key", regions), ("value", regions))
    )
    heads = [softmax(k @ q / len(q) ** 0.5) @ v for q, k, v in zip(*by_head, strict=True)]
    W, b = (w[f"{name}.to_gate_and_information.{part}"] for part in ("kernel", "bias"))
    gate, information = np.split(np.concatenate([query, *heads]) @ W + b, 2)
    return sigmoid(gate) * information


def aoa_logits(w, mean, regions, caption, h):
    A = np.maximum(regions @ w["from_regions.kernel"] + w["from_regions.bias"], 0)
    A = A + [gated_attention(w, "refiners.0", region, A) for region in A]
    A = (A - A.mean(1, keepdims=True)) / np.sqrt(A.var(1, keepdims=True) + 1e-6)
    A = A * w["refiner_norms.0.gamma"] + w["refiner_norms.0.beta"]
    pooled = A.mean(0) + (mean @ w["from_mean.kernel"] if "from_mean.kernel" in w else 0)
    lstm, (m, c), logits = lstm_weights(w, "lstm", "from_context"), np.zeros((2, UNITS)), []
    for word in [BOS, *caption[:-1]]:
        h, m = standard_lstm(*lstm, [pooled + c, w["embedding.table"][word]], h, m)
        c = gated_attention(w, "attention", h, A)
        logits.append(c @ w["to_logits.kernel"] + w["to_logits.bias"])
    return np.array(logits)


def paper_logits(kind, global_feature, w, mean, regions, caption, h):
    """Rennie et al. 2017, section 2, with I_t as the weighted sum of the regions themselves."""
    if kind in (UpDown, AoA):
        return (aoa_logits if kind is AoA else updown_logits)(w, mean, regions, caption, h)
    W_x = np.split(w["lstm.from_input.kernel"], 5, axis=1)
    W_h = np.split(w["lstm.from_hidden.kernel"], 5, axis=1)
    b = np.split(w["lstm.from_input.bias"], 5)

    def lstm(x, h, c, image_terms=(0, 0, 0, 0, 0)):
        i, f, o, z1, z2 = (x @ W_x[k] + h @ W_h[k] + b[k] + image_terms[k] for k in range(5))
        c = sigmoid(i) * np.maximum(z1, z2) + sigmoid(f) * c
        return sigmoid(o) * np.tanh(c), c

    c = np.zeros(UNITS)
    if kind is FC and not global_feature:
        h, c = lstm(mean @ w["image_embedding.kernel"], h, c)
    logits = []
    for word in [BOS, *caption[:-1]]:
        x, to_output = w["embedding.table"][word], 0
        if kind is FC and global_feature:
            h, c = lstm(x, h, c, np.split(mean @ w["image_embedding.kernel"], 5))
        elif kind is FC:
            h, c = lstm(x, h, c)
        else:
            keys = regions @ w["attention.to_key.kernel"] + w["attention.to_key.bias"]
            a = np.tanh(keys + h @ w["attention.to_query.kernel"]) @ w["attention.score"]
            I_t = softmax(a + w["attention.location_bias"][: len(regions)]) @ regions
            of_mean = mean @ w["from_mean.kernel"] if global_feature else 0
            terms = list((I_t @ w["attention.to_value.kernel"] + of_mean).reshape(-1, UNITS))
            if kind is Att2in:
                h, c = lstm(x, h, c, [0, 0, 0, *terms])
            else:
                *into_lstm, to_output = terms
                h, c = lstm(x, h, c, into_lstm)
        logits.append((h + to_output) @ w["to_logits.kernel"])
    return np.array(logits)


def transformed(w, mean):
    inner = np.maximum(mean @ w["initial_state.first.kernel"] + w["initial_state.first.bias"], 0)
    return inner @ w["initial_state.second.kernel"] + w["initial_state.second.bias"]


def encoded(w, regions, captions):
    """Wu and Mooney 2019: the pooled final states of the word LSTM and of the caption LSTM."""
    word_lstm = lstm_weights(w, "initial_state.word_lstm")
    caption_lstm = lstm_weights(w, "initial_state.caption_lstm")
    finals = []
    for caption in filter(None, captions):
        h1 = c1 = h2 = c2 = np.zeros(UNITS)
        for word in caption:
            x = w["initial_state.embedding.table"][word if word < 9 else UNKNOWN]
            h1, c1 = standard_lstm(*word_lstm, [x], h1, c1)
            gate = softmax(regions @ w["initial_state.to_key.kernel"] @ h1).max()
            h2, c2 = standard_lstm(*caption_lstm, [gate * x], h2, c2)
        finals.append((h1, h2))
    return np.max(finals, axis=0)


@pytest.mark.parametrize(
    ("kind", "is_student", "global_feature"),
    [
        *((kind, is_student, False) for kind in LSTMS for is_student in (False, True)),
        *((kind, True, True) for kind in LSTMS if kind is not UpDown),
    ],
)
def test_the_decoding_loop_computes_the_papers_equations(kind, is_student, global_feature):
    options = {"global_feature": True} if global_feature else {}
    decoder, batch = (
        tiny(kind, **options | ({"role": as_student} if is_student else {})),
        features(3),
    )
    words = np.random.default_rng(1).integers(3, 9, (5, 3, 2), np.int32)
    rollout = Rollout(2, 5, prefix=tf.constant(words.transpose(1, 2, 0)), traced_rows=2)
    trace = generate(decoder, decoder.begin(as_tensors(batch)), rollout).trace
    logits = (trace.logits - decoder.word_prior).numpy()

    w, images = weights_and_images(decoder, batch)
    for image, row in np.ndindex(3, 2):
        mean, regions = images[image]
        h = transformed(w, mean) if is_student else np.zeros(UNITS * (1 + (kind is UpDown)))
        expected = paper_logits(kind, global_feature, w, mean, regions, words[:, image, row], h)
        np.testing.assert_allclose(logits[:, image, row], expected, atol=2e-5)


@pytest.mark.parametrize("kind", [FC, UpDown])
def test_the_teacher_starts_from_all_of_an_images_references(kind):
    teacher = tiny(kind, role=lambda decoder: as_teacher(decoder, max_length=5))
    table = teacher.initial_state.embedding.table
    table.assign(table / 10)  # else the LSTMs saturate, and hide the gate
    batch = {**features(3), "references": REFERENCES}
    found = teacher.initial_hidden(as_tensors(batch))

    w, images = weights_and_images(teacher, batch)
    for (_, regions), references, state in zip(images, REFERENCES, found, strict=True):
        captions = [[token for token in row[:5] if token not in (PAD, EOS)] for row in references]
        of_words, of_captions = encoded(w, regions, captions)
        expected = np.concatenate([of_words, of_captions]) if kind is UpDown else of_captions
        np.testing.assert_allclose(state[0], expected, atol=2e-5)


@pytest.mark.parametrize("drop_attended", [False, True])
def test_dropout_masks_the_attended_feature_only_if_asked(drop_attended):
    decoder = tiny(Att2all, drop_attended=drop_attended)
    hidden, attended = tf.ones([1, 1, UNITS]), tf.fill([1, 1, UNITS], 2.0)
    expected = (0 if drop_attended else 2) * decoder.to_logits.kernel.numpy().sum(axis=0)
    logits = decoder.logits((hidden, attended), tf.zeros([1, 1, UNITS]))
    np.testing.assert_allclose(logits[0, 0], expected, atol=1e-5)
