"""The weights of a model that is published in transformers' format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16, in which weights are often published)
import numpy as np
import safetensors
from pydantic import BaseModel, PositiveFloat, PositiveInt

from tfscst.support.errors import InputError, is_out_of_memory
from tfscst.support.files import read_json
from tfscst.support.hub import CONFIG_FILE, HUB_PREFIX

_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"


class PublishedWeights:
    """The safetensors files in a model's folder. Tensors are read as they are asked for.

    Args:
        name: what messages call the model.

    Attributes:
        shapes: the shape of each tensor, by the publisher's name for it.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name
        self._remedy = "Copy it anew."
        if name.startswith(HUB_PREFIX):  # its files lie two levels above a snapshot's links
            self._remedy = f"Delete {folder.parents[1]}, and try again."
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._files: dict[str, Path] = {}
        with self._reading(_SHARD_INDEX) as index:
            shards = read_json(index)["weight_map"].values() if index.exists() else [_WEIGHTS]
        for shard in set(shards):
            with self._reading(shard) as path, safetensors.safe_open(path, "numpy") as file:
                for tensor in file.keys():  # noqa: SIM118  (it is no dictionary)
                    self.shapes[tensor] = tuple(file.get_slice(tensor).get_shape())
                    self._files[tensor] = path

    def tensor(self, name: str, shape: Sequence[int]) -> np.ndarray:
        """Returns a tensor as float32, having checked that it has the shape that is needed."""
        self._check_shape(name, shape)
        return self._stored(name).astype(np.float32)

    def rows(self, name: str, shape: Sequence[int], indices: Sequence[int]) -> np.ndarray:
        """Returns some rows of a matrix as float32, without reading the others."""
        self._check_shape(name, shape)
        with safetensors.safe_open(self._files[name], "numpy") as file:
            matrix = file.get_slice(name)
            return np.vstack([matrix[row : row + 1] for row in indices]).astype(np.float32)

    def _check_shape(self, name: str, shape: Sequence[int]) -> None:
        found = self.shapes.get(name)
        if found != tuple(shape):
            raise InputError(
                f"The weights of '{self.name}' don't fit its config.json: {name} is "
                f"{found or 'absent'}, not {tuple(shape)}. {self._remedy}"
            )

    def _stored(self, name: str) -> np.ndarray:
        # An open file's pages would count towards the process's memory.
        with safetensors.safe_open(self._files[name], "numpy") as file:
            return file.get_tensor(name)

    @contextmanager
    def _reading(self, file: str) -> Iterator[Path]:
        try:
            yield self.folder / file
        except Exception as error:  # safetensors and tokenizers raise errors of their own
            if is_out_of_memory(error):
                raise
            problem = f"damaged ({error})" if (self.folder / file).exists() else "missing"
            raise InputError(f"The {file} of '{self.name}' is {problem}. {self._remedy}") from None


class VisionSizes(BaseModel):
    """A SigLIP encoder, as transformers' `config.json` describes it."""

    hidden_size: PositiveInt = 1152
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 16
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 32
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"


def model_type(folder: Path) -> str:
    """Returns the `model_type` in the folder's `config.json`, which transformers writes."""
    path = folder / CONFIG_FILE
    config = read_json(path) if path.is_file() else None
    return str(config.get("model_type", "unknown")) if isinstance(config, dict) else "unknown"
