"""The settings that turn a photo into features."""

from typing import Annotated, Literal

from pydantic import Field

from tfscst.config.values import Number, Settings


class EncoderSettings(Settings):
    preset: str = "hf://facebook/dinov2-small"
    """A keras-hub image backbone: `hf://OWNER/NAME`, or a local folder."""
    image_size: Annotated[int, Field(ge=32, le=2048), Number] | None = 224
    """Photos are resized, without cropping, to a square of this side. `null` keeps their size."""
    layers: Literal["last", "stacked"] = "last"
    """`stacked` joins a ResNet's odd blocks of conv4 and conv5, as for FC-15K."""
    grid: Annotated[int, Field(ge=1, le=64), Number] = 8
    """The last feature map is pooled to this many regions a side."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white in photos of more than 8 bits, such as `[0, 4095]`."""
    pixel_rules: Literal[1, 2] = 2
    """The version of the rules that turn a file into pixels. A run keeps the one it began with."""
