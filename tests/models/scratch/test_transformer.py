"""The Transformer against NumPy written from Vaswani et al. 2017, and its cache against none."""

import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import rng_of
from tiny_models import TRANSFORMER_SIZES, UNITS, as_captions, as_tensors, features, tiny

from tfscst import Transformer
from tfscst.models.captions import sampling_logits
from tfscst.models.decoder import encode
from tfscst.models.decoding.rollout import Rollout, generate, random_sampler
from tfscst.models.randomness import TokenDropout
from tfscst.models.weights import named_weights, values_of
from tfscst.text.vocabulary import BOS, EOS


def numpy_log_probs(w, mean, regions, caption, encoder_layers):
    """Returns one caption's log probabilities, computing each head and each prefix on its own."""

    def dense(name, x):
        return x @ w[f"{name}.kernel"] + w[f"{name}.bias"]

    def norm(name, x):
        centred = x - x.mean(-1, keepdims=True)
        scaled = centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return scaled * w[f"{name}_norm.gamma"] + w[f"{name}_norm.beta"]

    def softmax(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def attention(name, queries, sources):
        parts = [("to_query", queries), ("to_key", sources), ("to_value", sources)]
        heads = TRANSFORMER_SIZES["heads"]
        by_head = zip(
            *(np.split(dense(f"{name}.{p}", x), heads, -1) for p, x in parts), strict=True
        )
        results = [softmax(q @ k.T / np.sqrt(k.shape[1])) @ v for q, k, v in by_head]
        return dense(f"{name}.to_output", np.concatenate(results, axis=-1))

    def feed_forward(name, x):
        inner = np.maximum(dense(f"{name}.expand", norm(name, x)), 0)
        return dense(f"{name}.contract", inner)

    memory = np.maximum(dense("from_regions", regions), 0)
    for layer in (f"encoder.{index}" for index in range(encoder_layers)):
        normed = norm(f"{layer}.self_attention", memory)
        memory = memory + attention(f"{layer}.self_attention", normed, normed)
        memory = memory + feed_forward(f"{layer}.feed_forward", memory)
    memory = norm("encoder", memory)

    x = w["embedding.embeddings"][[BOS, *caption[:-1]]] * np.sqrt(UNITS)
    if "from_mean.kernel" in w:
        x += dense("from_mean", mean)
    for position, i in np.ndindex(len(x), UNITS // 2):
        angle = position / 10_000 ** (2 * i / UNITS)
        x[position, 2 * i : 2 * i + 2] += np.sin(angle), np.cos(angle)
    for layer in (f"decoder.{index}" for index in range(TRANSFORMER_SIZES["layers"])):
        name = f"{layer}.self_attention"
        normed = norm(name, x)
        x = x + np.array([attention(name, normed[t], normed[: t + 1]) for t in range(len(x))])
        name = f"{layer}.cross_attention"
        x = x + attention(name, norm(name, x), memory)
        x = x + feed_forward(f"{layer}.feed_forward", x)
    logits = dense("to_logits", norm("decoder", x)) + w["word_prior"]
    return np.log(softmax(logits))[np.arange(len(caption)), caption]


@pytest.mark.parametrize(("encoder_layers", "global_feature"), [(0, True), (2, False)])
def test_the_parallel_pass_computes_the_papers_equations(encoder_layers, global_feature):
    decoder = tiny(Transformer, encoder_layers=encoder_layers, global_feature=global_feature)
    batch = features(3)
    words = np.random.default_rng(1).integers(3, 9, (5, 3, 2), np.int32)
    found = decoder.score(decoder.begin(as_tensors(batch)), as_captions(words)).log_probs

    w = {name: value.astype("f8") for name, value in values_of(named_weights(decoder)).items()}
    regions = (batch["regions"] - w["standardize_regions.centre"]) * w["standardize_regions.scale"]
    mean = (batch["mean"] - w["standardize_mean.centre"]) * w["standardize_mean.scale"]
    for image, row in np.ndindex(3, 2):
        real = regions[image, : batch["region_count"][image]]
        wanted = numpy_log_probs(w, mean[image], real, words[:, image, row], encoder_layers)
        np.testing.assert_allclose(found[image, row], wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("training", "length"), [(True, 8), (False, 70)])
def test_cached_decoding_equals_the_parallel_pass(training, length):
    """With the same dropout, and beyond the cache that `start` makes by default."""
    decoder, rng = tiny(Transformer), rng_of([0, 1, 2])._replace(training=training)
    decoder.word_prior.assign(np.where(np.arange(9) == EOS, -20.0 * (not training), 0))

    @tf.function(jit_compile=True, autograph=False)
    def both_ways(batch):
        image, dropout = encode(decoder, batch, rng), TokenDropout.draw(decoder, rng, 4, length)
        rollout = Rollout(4, length, random_sampler(rng, 4, length), 1.0, dropout, traced_rows=4)
        samples = generate(decoder, image, rollout)
        logits = tf.transpose(samples.trace.logits, [1, 2, 0, 3])
        log_p = tf.nn.log_softmax(sampling_logits(logits, decoder.special_tokens))
        scored = decoder.score(image, samples._replace(trace=None))
        cached = tf.gather(log_p, samples.ids, batch_dims=3), samples.hidden
        return samples.mask > 0, cached, (scored.log_probs, scored.hidden)

    is_token, cached, parallel = both_ways(as_tensors(features(3)))
    assert is_token.numpy()[..., -1].any()
    for found, wanted in zip(cached, parallel, strict=True):
        np.testing.assert_allclose(found[is_token], wanted[is_token], rtol=0, atol=1e-5)


def test_score_holds_no_loop():
    decoder, captions = tiny(Transformer), as_captions(np.full((5, 3, 2), 4))
    score = tf.function(
        lambda batch: decoder.score(decoder.begin(batch), captions), autograph=False
    )
    ops = {
        op.type
        for op in score.get_concrete_function(as_tensors(features(3))).graph.get_operations()
    }
    assert "Einsum" in ops
    assert not {"While", "StatelessWhile"} & ops


def test_the_heads_must_divide_the_units():
    with pytest.raises(ValueError, match=r"units \(6\) must be a multiple of heads \(4\)"):
        tiny(Transformer, heads=4)
