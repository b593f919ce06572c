"""A model of SigLIP's architecture with random weights, in the publisher's format."""

import json

import numpy as np
import safetensors.numpy
from tiny_smolvlm import VISION

WORDS = ["<pad>", "<eos>", "<unk>", "a", "the", "is", "all", "red", "green", "blue", "wall"]
LENGTH = 6


def write_siglip(folder, smolvlm):
    """Gives the tiny SmolVLM's encoder a pooling head and a text tower, made of its one layer."""
    folder.mkdir()
    stored = safetensors.numpy.load_file(smolvlm / "model.safetensors")
    tensors = {name.removeprefix("model."): values for name, values in stored.items()}
    layer, head = "vision_model.encoder.layers.0", "vision_model.head"
    copies = {"attention.out_proj": "self_attn.out_proj", "layernorm": "layer_norm1"}
    copies |= {name: name for name in ("mlp.fc1", "mlp.fc2")}
    for kind in ("weight", "bias"):
        parts = [tensors[f"{layer}.self_attn.{name}_proj.{kind}"] for name in "qkv"]
        tensors[f"{head}.attention.in_proj_{kind}"] = np.concatenate(parts)
        for name, original in copies.items():
            tensors[f"{head}.{name}.{kind}"] = tensors[f"{layer}.{original}.{kind}"]
    tensors["vision_model.head.probe"] = tensors["vision_model.post_layernorm.weight"][None, None]
    for name in [name for name in tensors if name.startswith(layer)]:
        tensors[name.replace("vision_model", "text_model")] = tensors[name]
    rng = np.random.default_rng(0)
    size = VISION["hidden_size"]
    shapes = {
        "embeddings.token_embedding.weight": (len(WORDS), size),
        "embeddings.position_embedding.weight": (LENGTH, size),
        "head.weight": (size, size),
        **dict.fromkeys(("head.bias", "final_layer_norm.weight", "final_layer_norm.bias"), size),
    }
    tensors |= {f"text_model.{name}": rng.normal(size=shapes[name]).astype("f4") for name in shapes}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = json.loads((smolvlm / "config.json").read_text()) | {"model_type": "siglip"}
    config["text_config"] = VISION | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH}
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").symlink_to(smolvlm / "preprocessor_config.json")
    return folder


def _tokenizer():
    sequence = {"Sequence": {"id": "A", "type_id": 0}}
    template = [sequence, {"SpecialToken": {"id": "<eos>", "type_id": 0}}]
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    return {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": [*template, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }
