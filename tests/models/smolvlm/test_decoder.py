"""The pretrained captioner's decoder, against NumPy on the publisher's tensors."""

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from gradient_checks import check_by_enumeration
from tiny_models import TinyPretrained
from tiny_smolvlm import TEXT

from tfscst import beam_search
from tfscst.config.decoders import PretrainedSettings
from tfscst.models.captions import Captions
from tfscst.models.decoder import encode
from tfscst.models.smolvlm.base_model import PretrainedModel
from tfscst.models.smolvlm.decoder import PretrainedDecoder
from tfscst.models.stepper import unroll
from tfscst.models.weights import named_weights

VECTORS = np.random.default_rng(0).normal(size=(2, 4, TEXT["hidden_size"])).astype("f4")
BATCH = {"mean": VECTORS.mean(axis=1), "regions": VECTORS}


def llama_logits(tensors, inputs):
    """Maps one sequence's embedded tokens [tokens, units] to logits, one head at a time."""

    def weight(name):
        return tensors[f"model.text_model.{name}.weight"]

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + TEXT["rms_norm_eps"]) * weight(name)

    def rotate(x):
        angles = np.outer(np.arange(len(x)), TEXT["rope_theta"] ** (-np.arange(4) / 4))
        turned = (x[:, :4] + 1j * x[:, 4:]) * np.exp(1j * angles)
        return np.hstack([turned.real, turned.imag])

    x = inputs
    for layer in (f"layers.{index}" for index in range(TEXT["num_hidden_layers"])):
        normed, heads = norm(x, f"{layer}.input_layernorm"), []
        q, k, v = (normed @ weight(f"{layer}.self_attn.{name}_proj").T for name in "qkv")
        for head in range(4):
            own, shared = (slice(8 * at, 8 * at + 8) for at in (head, head // 2))
            scores = np.tril(np.exp(rotate(q[:, own]) @ rotate(k[:, shared]).T / 8**0.5))
            heads.append(scores / scores.sum(-1, keepdims=True) @ v[:, shared])
        x = x + np.hstack(heads) @ weight(f"{layer}.self_attn.o_proj").T
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.mlp.down_proj").T
    return norm(x, "norm") @ tensors["lm_head.weight"].T


@pytest.fixture
def model(smolvlm):
    return PretrainedModel.open(str(smolvlm))


def test_logits_in_parallel_by_steps_and_merged_are_those_of_w_plus_2ab(model, smolvlm):
    settings = PretrainedSettings(prompt="Say", lora_rank=3)
    decoder, rng = PretrainedDecoder.from_base_model(model, settings), np.random.default_rng(0)
    stored = safetensors.numpy.load_file(smolvlm / "model.safetensors")
    tensors = {name: values.astype("f8") for name, values in stored.items()}
    for name, stack in decoder.llama.projections().items():
        stack.lora_b.assign(rng.normal(0, 0.2, stack.lora_b.shape))
        for index, change in enumerate(2 * stack.lora_a.numpy() @ stack.lora_b.numpy()):
            tensors[f"model.text_model.layers.{index}.{name}.weight"] += change.T

    ids, lengths = rng.integers(0, 256, (2, 3, 7)), np.array([[5, 1, 0], [2, 4, 3]])
    is_token, (before, after) = np.arange(7) < lengths[..., None], model.tokenizer.prompt("Say")
    table, wanted = tensors["model.text_model.embed_tokens.weight"], []
    for image, row in np.ndindex(2, 3):
        read = [*after, decoder.special_tokens.bos, *ids[image, row, :-1]]
        logits = llama_logits(tensors, np.vstack([table[before], VECTORS[image], table[read]]))
        wanted += list(logits[-7:][: lengths[image, row]])

    batch = BATCH | {"targets": ids, "target_mask": is_token}
    np.testing.assert_allclose(decoder(batch).numpy()[is_token], wanted, atol=1e-4)
    captions = Captions(tf.constant(ids, tf.int32), tf.constant(is_token, tf.float32))
    steps = unroll(decoder.make_stepper(encode(decoder, BATCH)), captions)
    by_steps = np.moveaxis(decoder.logits(steps.output, 1.0), 0, 2)
    np.testing.assert_allclose(by_steps[is_token], wanted, atol=1e-4)
    np.testing.assert_allclose(np.moveaxis(steps.attention, 0, 2)[is_token].sum(-1), 1, atol=1e-5)
    decoder.merge_adapters()
    np.testing.assert_allclose(decoder(batch).numpy()[is_token], wanted, atol=1e-4)


def test_a_beams_scores_are_those_of_reading_its_captions(model):
    decoder = PretrainedDecoder.from_base_model(model, PretrainedSettings(prompt="Say"))
    ids, scores = beam_search(decoder, BATCH, width=3, max_length=5, top=3)
    logits = decoder(BATCH | {"targets": ids}).numpy()
    logits[..., decoder.special_tokens.banned] = -np.inf
    wanted = tf.gather(tf.nn.log_softmax(logits), ids, batch_dims=3).numpy().sum(-1)
    np.testing.assert_allclose(scores, wanted, atol=1e-4)


def test_new_adapters_change_nothing_and_are_all_that_is_trained_or_stored(model):
    plain, wider = (
        PretrainedDecoder.from_base_model(model, PretrainedSettings(**options))
        for options in ({"lora_rank": 1}, {"lora_rank": 4, "image_layer": True})
    )
    batch = BATCH | {"targets": np.full((2, 1, 3), 70)}
    np.testing.assert_array_equal(plain(batch), wider(batch))
    stored = named_weights(wider)
    assert set(map(id, stored.values())) == set(map(id, wider.trainable_weights))
    others = {name for name in stored if not name.endswith((".lora_a", ".lora_b"))}
    assert (others, len(stored)) == ({"image_layer.kernel", "image_layer.bias"}, 7 * 2 + 2)


@pytest.mark.parametrize("baseline", ["leave_one_out", "time_dependent", "learned", "beam"])
def test_other_baselines_are_unbiased(baseline):
    check_by_enumeration(TinyPretrained, baseline)
