"""The settings that turn a photo into features."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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
    precision: Literal["float32", "bfloat16"] = "float32"
    """The number type of the encoder's matrix products. `bfloat16` is only for devices that have
    instructions for it, and its features are cached apart."""
    augment: bool = False
    """Also cache flipped and turned views of the training photos, and train on another one each
    epoch. It is for photos with no fixed "up", whose captions never say "left" or "top"."""
    views: Literal[2, 4, 8] = 8
    """How many views of each photo `augment` uses. 2 are the photo and its mirror image, 4 add both
    upside down, and 8 add the quarter turns. Each view takes as much extraction time and disk as
    the photo."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white in photos of more than 8 bits, such as `[0, 4095]`. Unset: a
    new run measures its dataset, and keeps the result. If it has no such photos, each command
    measures those that it is given."""
    pixel_rules: Literal[1, 2, 3] = 3
    """How files become pixels. Older runs keep theirs: `2` ignores colour profiles, and `1` also
    reads 16 bits as 0 to 65,535 and a TIFF's fourth band as transparency."""

    @property
    def training_views(self) -> int:
        """How many views of each training photo are encoded."""
        return self.views if self.augment else 1

    @model_validator(mode="after")
    def _range_applies(self) -> Self:
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range gives black and then a higher white, as in [0, 4095]")
        if self.pixel_range and self.pixel_rules == 1:
            raise ValueError("pixel_range needs pixel_rules: 2 or 3")
        return self

    @model_validator(mode="after")
    def _precision_applies(self) -> Self:
        if self.precision == "bfloat16" and not self.image_size:
            raise ValueError("precision: bfloat16 is compiled for one size, so set an image_size")
        return self
