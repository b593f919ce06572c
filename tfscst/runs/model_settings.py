"""The settings that belong to a model's weights, and cannot change once it is trained."""

from typing import Any

from tfscst.config.settings import Config

# A preset's name is not among these: its weights are compared instead.
_OF_THE_ENCODER = {"image_size", "grid", "layers"}
# These act only in training or in decoding, or say where the base model lies.
_FREE_IN_THE_DECODER = {"preset", "max_length", "prompt", "dropout", "feature_scale"}


def model_settings(config: Config) -> dict[str, Any]:
    """Returns those settings by dotted key."""
    sections = {"decoder": config.decoder.model_dump(mode="json", exclude=_FREE_IN_THE_DECODER)}
    if not config.unused_encoder_keys:
        sections["encoder"] = config.encoder.model_dump(mode="json", include=_OF_THE_ENCODER)
    return {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
    }
