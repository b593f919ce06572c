"""A model of SmolVLM's architecture with random weights, in the publisher's format."""

import json

import ml_dtypes
import numpy as np
import safetensors.numpy

from tfscst.models.smolvlm.tokenizer import byte_alphabet

VISION = {
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "layer_norm_eps": 1e-3,
}
TEXT = {
    "model_type": "llama",
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rms_norm_eps": 1e-2,
    "rope_theta": 50,
    "vocab_size": 320,
}
SPECIAL = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<global-img>"),
    *("<fake_token_around_image>", "<image>", "<end_of_utterance>"),
]
WORDS = (" A", " the", " is", " all", " red", " green", " blue", " wall", "User", "Assistant")
SETTINGS = {
    "decoder.prompt": "Go",
    "decoder.max_length": 7,
    "decoding.beam": 1,
    "log_every": 2,
    "order": ["xe", "scst"],
    "stages.xe.validation_beam": 1,
    "stages.scst.validation_beam": 1,
    "stages.xe": {
        "epochs": 6,
        "batch_size": 4,
        "learning_rate": 0.02,
        "stop_when_loss_rises": False,
    },
    "stages.scst": {"epochs": 2, "batch_size": 4, "learning_rate": 2e-4, "samples": 3},
}


def write_smolvlm(folder, seed=0, shards=1, **text):
    folder.mkdir(parents=True)
    tokenizer = _tokenizer()
    image_token = next(t["id"] for t in tokenizer["added_tokens"] if t["content"] == "<image>")
    files = {
        "config.json": {
            "model_type": "idefics3",
            "scale_factor": 2,
            "image_token_id": image_token,
            "pad_token_id": image_token - 3,
            "eos_token_id": image_token + 1,
            "vision_config": VISION,
            "text_config": TEXT | {"pad_token_id": image_token - 3} | text,
        },
        "tokenizer.json": tokenizer,
        "preprocessor_config.json": {"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    }
    tensors = _tensors(np.random.default_rng(seed))
    names = ["model.safetensors"] if shards == 1 else [f"{at}.safetensors" for at in range(shards)]
    places = {tensor: names[at % shards] for at, tensor in enumerate(tensors)}
    for name in names:
        own = {tensor: values for tensor, values in tensors.items() if places[tensor] == name}
        safetensors.numpy.save_file(own, folder / name, {"format": "pt"})
    if shards > 1:
        files["model.safetensors.index.json"] = {"weight_map": places}
    for name, value in files.items():
        (folder / name).write_text(json.dumps(value))
    return folder


def _tokenizer():
    alphabet = byte_alphabet()
    tokens, merges = list(alphabet.values()), []
    for word in WORDS:
        spelled = "".join(alphabet[byte] for byte in word.encode())
        for end in range(2, len(spelled) + 1):
            if spelled[:end] not in tokens:
                tokens.append(spelled[:end])
                merges.append([spelled[: end - 1], spelled[end - 1]])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": True, **flags}
            for index, token in enumerate(SPECIAL, start=len(tokens))
        ],
        "pre_tokenizer": bytes_,
        "decoder": bytes_,
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
        },
    }


def _tensors(rng):
    size, inner, units = VISION["hidden_size"], VISION["intermediate_size"], TEXT["hidden_size"]
    shapes = {
        "lm_head": (TEXT["vocab_size"], units),
        "model.text_model.embed_tokens": (TEXT["vocab_size"], units),
        "model.text_model.norm": (units,),
        "model.connector.modality_projection.proj": (units, 4 * size),
        "model.vision_model.embeddings.position_embedding": (16, size),
    }
    in_a_layer = {
        "input_layernorm": (units,),
        "post_attention_layernorm": (units,),
        "self_attn.q_proj": (32, units),
        "self_attn.k_proj": (16, units),
        "self_attn.v_proj": (16, units),
        "self_attn.o_proj": (units, 32),
        "mlp.gate_proj": (40, units),
        "mlp.up_proj": (40, units),
        "mlp.down_proj": (units, 40),
    }
    for layer in range(TEXT["num_hidden_layers"]):
        shapes |= {f"model.text_model.layers.{layer}.{k}": v for k, v in in_a_layer.items()}
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()}
    with_bias = {
        "embeddings.patch_embedding": (size, 3, 8, 8),
        "post_layernorm": (size,),
        **{f"encoder.layers.0.layer_norm{index}": (size,) for index in (1, 2)},
        **{f"encoder.layers.0.self_attn.{x}_proj": (size, size) for x in ("q", "k", "v", "out")},
        "encoder.layers.0.mlp.fc1": (inner, size),
        "encoder.layers.0.mlp.fc2": (size, inner),
    }
    for name, shape in with_bias.items():
        shapes[f"model.vision_model.{name}.weight"] = shape
        shapes[f"model.vision_model.{name}.bias"] = shape[:1]

    def draw(name, shape):
        values = rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        if len(shape) == 1:
            values = name.endswith("weight") + values / 5
        # A frozen output layer must be able to make a token nearly certain.
        return (values * (3 if name == "lm_head.weight" else 1)).astype(ml_dtypes.bfloat16)

    return {name: draw(name, shape) for name, shape in shapes.items()}
