"""Loads the network that `encoder.preset` names, inside the adapter for its family."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np

from tfscst.config.preflight import check_preset
from tfscst.config.settings import EncoderSettings
from tfscst.features.adapters import (
    ADAPTERS,
    Adapter,
    ConvNetAdapter,
    PixelScaling,
    StackedResNetAdapter,
)
from tfscst.features.builtin import BUILTIN_NETWORKS
from tfscst.features.published_weights import model_type
from tfscst.features.siglip import SigLIPAdapter
from tfscst.support import hub
from tfscst.support.errors import InputError, is_out_of_memory
from tfscst.support.private_api import read_backbone_class

_BUILTIN_SCALING = PixelScaling(np.asarray(2 / 255, np.float32), np.asarray(-1, np.float32))
_ADVICE = (
    f"The supported families are {', '.join(ADAPTERS)}, and in transformers' format SigLIP and "
    "SmolVLM. Try hf://facebook/dinov2-small or hf://timm/resnet50.a1_in1k."
)
_IF_DAMAGED = (
    "Its family is supported, so a file may be missing or damaged. Copy the model again, or delete "
    "it from the Hugging Face cache so that it is downloaded again."
)

AdapterTable = Mapping[str, type[Adapter]]
"""Adapters by the `model_type` of a preset in transformers' format."""


def load_backbone(
    settings: EncoderSettings, more_adapters: AdapterTable | None = None
) -> tuple[Adapter, PixelScaling]:
    """Returns the preset's network in its adapter, and the scaling of pixels that it expects.

    Raises:
        InputError: if the preset cannot be loaded or does not suit the other settings. An
            unsupported family is refused before any weights are downloaded or read.
    """
    preset = settings.preset
    if preset in BUILTIN_NETWORKS:
        adapter_class = _for_layers(ConvNetAdapter, "builtin", settings)
        return adapter_class(BUILTIN_NETWORKS[preset](), settings), _BUILTIN_SCALING

    check_preset(preset)
    # keras-hub has no converter for these, so they load from transformers' format alone.
    by_model_type: AdapterTable = {"siglip": SigLIPAdapter, **(more_adapters or {})}
    with _explaining_failures(preset, _ADVICE):
        folder = hub.find_config(preset)
        family = model_type(folder)
        if family not in by_model_type:
            family = _keras_hub_family(folder, preset)
    adapter_class = _for_layers({**ADAPTERS, **by_model_type}[family], family, settings)

    def load(folder: Path) -> tuple[PixelScaling, keras.Model]:
        return adapter_class.load_scaling(folder), adapter_class.load_network(folder, settings)

    with _explaining_failures(preset, _IF_DAMAGED):
        scaling, network = hub.load_model(preset, load)
    return adapter_class(network, settings), scaling


def _for_layers(usual: type[Adapter], family: str, settings: EncoderSettings) -> type[Adapter]:
    """Returns the family's `usual` adapter, unless `settings.layers` asks for another."""
    if settings.layers != "stacked":
        return usual
    if family != "ResNet":
        raise InputError(
            f"encoder.layers: `stacked` needs a ResNet, which '{settings.preset}' is not."
        )
    return StackedResNetAdapter


def _keras_hub_family(folder: Path, preset: str) -> str:
    """Returns a key of `ADAPTERS`. A user's subclass has the family of its base class."""
    names = [base.__name__.removesuffix("Backbone") for base in read_backbone_class(folder).__mro__]
    for name in names:
        if name in ADAPTERS:
            return name
    raise InputError(
        f"encoder.preset: '{preset}' is of the {names[0] or 'Backbone'} family, which is not "
        f"supported as an encoder. {_ADVICE}"
    )


@contextmanager
def _explaining_failures(preset: str, advice: str) -> Iterator[None]:
    """Turns whatever keras-hub raises for a preset into an `InputError` of one line."""
    try:
        yield
    except Exception as error:  # each family's converter raises errors of its own
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"encoder.preset: keras-hub cannot load '{preset}' as an image encoder ({reason}). "
            f"{advice}"
        ) from None
