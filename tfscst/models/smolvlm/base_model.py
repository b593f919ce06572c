"""The published SmolVLM that a run builds on and does not store: sizes, weights and tokenizer.

The sizes have the names of its `config.json`. That file leaves out values that equal transformers'
defaults, so the defaults here are the same.
"""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from tfscst.config.preflight import check_preset
from tfscst.features.published_weights import PublishedWeights, VisionSizes, model_type
from tfscst.models.smolvlm.tokenizer import SubwordTokenizer
from tfscst.support import hub
from tfscst.support.cache_folder import cache_folder, change_stamp, memo_path, remember
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest, read_json
from tfscst.support.hub import CONFIG_FILE

SMOLVLM_TYPES = ("idefics3", "smolvlm")
LANGUAGE_MODEL = "model.text_model"
EMBEDDINGS = f"{LANGUAGE_MODEL}.embed_tokens"
PROJECTIONS = {
    "to_query": "self_attn.q_proj",
    "to_key": "self_attn.k_proj",
    "to_value": "self_attn.v_proj",
    "to_output": "self_attn.o_proj",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
}
"""The published name of each adapted projection, by its name in a run, in the order of use."""
LORA_SCALE = 2.0  # the paper's α / r
_TOKENIZER = "tokenizer.json"
_PREPROCESSOR = "preprocessor_config.json"
_ADVICE = "Try hf://HuggingFaceTB/SmolVLM-256M-Instruct, or another model of the SmolVLM family."


class _Rope(BaseModel):
    rope_type: Literal["default"]
    rope_theta: PositiveFloat


class LanguageSizes(BaseModel):
    """A Llama language model. A field with one possible value names what is not supported."""

    model_type: Literal["llama"] = "llama"
    vocab_size: PositiveInt = 32_000
    hidden_size: PositiveInt = 4096
    intermediate_size: PositiveInt = 11_008
    num_hidden_layers: PositiveInt = 32
    num_attention_heads: PositiveInt = 32
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rms_norm_eps: PositiveFloat = 1e-6
    rope_theta: PositiveFloat = 10_000
    rope_parameters: _Rope | None = None
    rope_scaling: None = None
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False

    def for_decoder(self) -> dict[str, Any]:
        """Returns the sizes under the names that `LlamaSizes` has."""
        return {
            "layers": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "key_value_heads": self.num_key_value_heads or self.num_attention_heads,
            "head_units": self.head_dim or self.hidden_size // self.num_attention_heads,
            "feedforward_units": self.intermediate_size,
            "norm_epsilon": self.rms_norm_eps,
            "rope_base": (self.rope_parameters or self).rope_theta,
        }


class Architecture(BaseModel):
    vision_config: VisionSizes
    text_config: LanguageSizes
    scale_factor: PositiveInt = 2
    """The pixel shuffle joins squares of so many patches a side into one image vector."""

    @property
    def grid(self) -> int:
        """The number of image vectors along each side of a photo."""
        return self.vision_config.image_size // self.vision_config.patch_size // self.scale_factor


def read_architecture(folder: Path, name: str) -> Architecture:
    """Reads the folder's `config.json`, and refuses other kinds of model under their `name`."""
    if not (folder / CONFIG_FILE).is_file():
        raise InputError(f"'{name}' is not a model's folder: it has no {CONFIG_FILE}. {_ADVICE}")
    kind = model_type(folder)
    if kind not in SMOLVLM_TYPES:
        raise InputError(f"'{name}' is not a supported captioner: its type is {kind}. {_ADVICE}")
    try:
        return Architecture.model_validate(read_json(folder / CONFIG_FILE))
    except ValidationError as error:
        problem = error.errors()[0]
        value = "missing" if problem["type"] == "missing" else repr(problem["input"])
        raise InputError(
            f"'{name}' is not a supported captioner: {'.'.join(map(str, problem['loc']))} is "
            f"{value} in its {CONFIG_FILE}. {_ADVICE}"
        ) from None


class PretrainedModel(PublishedWeights):
    """A captioner's weights, with its `architecture` and its `tokenizer`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.architecture = read_architecture(folder, name)
        super().__init__(folder, name)
        with self._reading(_TOKENIZER) as path:
            self.tokenizer = SubwordTokenizer(path, self.architecture.text_config.vocab_size)
        with self._reading(_PREPROCESSOR) as path:
            path.stat()

    @classmethod
    def open(cls, name: str) -> Self:
        """Opens a folder, or `hf://OWNER/NAME`. An unsupported model's weights are not fetched."""
        check_preset(name, "decoder.preset")
        read_architecture(hub.find_config(name), name)
        return hub.load_model(name, partial(cls, name=name))

    @property
    def output_layer(self) -> str:
        """The name of the layer that gives the logits. It may share the embeddings' matrix."""
        return "lm_head" if "lm_head.weight" in self.shapes else EMBEDDINGS

    def matrix(self, layer: str, shape: Sequence[int]) -> np.ndarray:
        """Returns a layer's matrix as [inputs, outputs]. It is published the other way round."""
        return self.tensor(f"{layer}.weight", shape[::-1]).T

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def digest(self) -> str:
        """A hash of the weights and the tokens, however the files divide them.

        It takes a second, so it is remembered until a file changes.
        """
        stamps = [change_stamp(path) for path in hub.model_files(self.folder)]
        memo_file = memo_path(self.folder / json_digest(stamps), cache_folder())
        with suppress(InputError, TypeError, ValueError):
            remembered, checksum = read_json(memo_file)
            if checksum == json_digest(remembered):  # a wrong hash would refuse the user's runs
                return remembered
        digest = hashlib.sha256(json_digest(self.tokenizer.vocabulary).encode())
        for tensor in sorted(self.shapes):
            digest.update(self._stored(tensor).tobytes())
        found = digest.hexdigest()[:32]
        remember(memo_file, [found, json_digest(found)])
        return found
