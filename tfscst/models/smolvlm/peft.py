"""Writes a run's LoRA weights as an adapter in the format of Hugging Face's peft."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfscst.models.smolvlm.base_model import LANGUAGE_MODEL, LORA_SCALE, PROJECTIONS
from tfscst.support.files import write_json
from tfscst.support.hub import HUB_PREFIX


def write_adapter(weights: Mapping[str, np.ndarray], base: str, folder: Path) -> None:
    """Takes a run's arrays, [layers, inputs, rank] and [layers, rank, outputs] by projection.

    Args:
        base: the base model's name, with any revision, or its folder.
    """
    tensors = {}
    for own, published in PROJECTIONS.items():
        for half in "AB":
            for layer, matrix in enumerate(weights[f"llama.{own}.lora_{half.lower()}"]):
                name = f"base_model.model.{LANGUAGE_MODEL}.layers.{layer}.{published}"
                tensors[f"{name}.lora_{half}.weight"] = np.ascontiguousarray(matrix.T)
    path = folder / "adapter_model.safetensors"
    path.write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    rank = weights["llama.to_query.lora_a"].shape[-1]
    repository, _, revision = base.removeprefix(HUB_PREFIX).partition("@")
    # The image encoder has projections of the same names, which are not adapted.
    adapted = rf".*{LANGUAGE_MODEL}\.layers\.\d+\.({'|'.join(PROJECTIONS.values())})"
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": repository,
        "revision": revision or None,
        "r": rank,
        "lora_alpha": round(LORA_SCALE * rank),
        "target_modules": adapted,
        "inference_mode": True,
    }
    write_json(folder / "adapter_config.json", config)
