"""The sizes of a model of the SmolVLM family, as its `config.json` gives them.

The names are those of that file. It leaves out values that equal transformers' defaults, so the
defaults here are the same.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from tfscst.features.published_weights import VisionSizes, model_type
from tfscst.support.errors import InputError
from tfscst.support.files import read_json
from tfscst.support.hub import CONFIG_FILE

SMOLVLM_TYPES = ("idefics3", "smolvlm")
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
    if (kind := model_type(folder)) not in SMOLVLM_TYPES:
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
