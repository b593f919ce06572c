"""Loads the network that `encoder.preset` names, inside the adapter for its family."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import keras

from tfscst.config.encoder import EncoderSettings
from tfscst.config.preflight import check_preset
from tfscst.config.settings import DEMO_ENCODER
from tfscst.features.adapters import ADAPTERS, Adapter, ConvNetAdapter, StackedResNetAdapter
from tfscst.features.demo_network import DEMO_SCALING, build_demo_network
from tfscst.features.published_weights import model_type
from tfscst.features.scaling import PixelScaling
from tfscst.features.siglip import SigLIPAdapter
from tfscst.support import hub
from tfscst.support.errors import InputError, is_out_of_memory
from tfscst.support.private_api import read_backbone_class

# keras-hub has no converter for these, so they load from transformers' format alone.
_BY_MODEL_TYPE = {"siglip": SigLIPAdapter}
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
    if preset == DEMO_ENCODER:
        if settings.layers == "stacked":
            raise _not_a_resnet(preset)
        return ConvNetAdapter(build_demo_network(), settings), DEMO_SCALING

    check_preset(preset)
    with _explaining_failures(preset, _ADVICE):
        adapter_class = _choose_adapter(
            hub.find_config(preset), settings, {**_BY_MODEL_TYPE, **(more_adapters or {})}
        )

    def load(folder: Path) -> tuple[PixelScaling, keras.Model]:
        return adapter_class.load_scaling(folder), adapter_class.load_network(folder, settings)

    with _explaining_failures(preset, _IF_DAMAGED):
        scaling, network = hub.load_model(preset, load)
    return adapter_class(network, settings), scaling


def _choose_adapter(
    folder: Path, settings: EncoderSettings, by_model_type: AdapterTable
) -> type[Adapter]:
    """Returns the adapter for a preset's config."""
    if (family := model_type(folder)) not in by_model_type:
        family = _keras_hub_family(folder, settings.preset)
    if settings.layers != "stacked":
        return {**ADAPTERS, **by_model_type}[family]
    if family != "ResNet":
        raise _not_a_resnet(settings.preset)
    return StackedResNetAdapter


def _keras_hub_family(folder: Path, preset: str) -> str:
    """Returns a key of `ADAPTERS`. A user's subclass has the family of its base class."""
    names = [base.__name__.removesuffix("Backbone") for base in read_backbone_class(folder).__mro__]
    if family := next((name for name in names if name in ADAPTERS), None):
        return family
    raise InputError(
        f"encoder.preset: '{preset}' is of the {names[0] or 'Backbone'} family, which is not "
        f"supported as an encoder. {_ADVICE}"
    )


def _not_a_resnet(preset: str) -> InputError:
    return InputError(f"encoder.layers: `stacked` needs a ResNet, which '{preset}' is not.")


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
