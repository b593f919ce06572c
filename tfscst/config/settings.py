"""A run's settings. `make docs` writes their types and docstrings into the manual."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tfscst.config.decoders import NETWORK_KEYS, AnyDecoderSettings, DecoderSettings
from tfscst.config.decoding import DecodingOptions
from tfscst.config.stages import Stage
from tfscst.config.values import (
    Count,
    EncoderPrecision,
    Number,
    Positive,
    Settings,
    StageName,
    Whole,
    Width,
)
from tfscst.support import hub
from tfscst.support.files import absolute

DEMO_DATA = "builtin:demo"
BUILTIN_ENCODERS = ("builtin:random", "builtin:shapes")
_NOT_LOCAL = ("builtin:", hub.HUB_PREFIX)
_DATA_PATHS = ("path", "images", "features")


class DataSettings(Settings):
    """Where a dataset is, and how to read it."""

    fitted_keys = ("min_word_count",)

    path: str | None = None
    """An annotation file or a dataset's folder (`--data`). With none, `fit` runs the demo."""
    images: str | None = None
    """The photos' folder, if it is not found beside the annotations (`--images`)."""
    features: str | None = None
    """Ready-made features, which replace photos and encoder (`--features`)."""
    image_column: str | None = None
    """The column, or the key of JSON records, that names the photo. Unset: it is detected."""
    caption_column: str | list[str] | None = None
    """The column of captions, or a list of such. Unset: they are detected."""
    split_column: str | None = None
    """The column that names the split. Unset: it is detected."""
    encoding: str | None = None
    """The encoding, such as `cp1250`, of text files that are not Unicode. Unset: it is detected."""
    token_cells: bool = True
    """Reads a Flickr token file that a spreadsheet has saved, with quotes or further columns. If
    false, as in runs of format 1, the caption is the whole line after the photo's name."""
    rules: Literal[1, 2] = 2
    """How columns, captions and splits are chosen. Runs of formats 1 and 2 keep `1`, so that their
    data is read and split as it was."""
    sheet: str | None = None
    """A workbook's sheet. Unset: the only one that holds captions."""
    group_by: str | None = None
    """A column or key. Photos that share its value stay together when validation is held out."""
    required: bool = False
    """Refuse to run without a dataset, instead of running the demo."""
    limit: Count | None = None
    """At most this many images per split, for trials."""
    limit_by: Literal["hash", "name"] = "hash"
    """Which images `limit` keeps: a sample by a hash of their names, or the first by name."""
    caption_limit: Count | None = None
    """At most this many captions for each training image, chosen by a hash, for trials."""
    min_word_count: Count = 5
    """A word that occurs fewer times than this in the training split becomes the unknown token. If
    it is unset or `auto`, `fit` lowers it as far as a vocabulary of 3,000 words allows. Any
    threshold is lowered, with a warning, if the remaining words would cover under 80% of the
    text."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            b"text".decode(name or "utf-8", "ignore")
        except (LookupError, ValueError):
            raise ValueError(
                f"'{name}' is not an encoding. Give Python's name for one, such as cp1250."
            ) from None
        return name


class EncoderSettings(Settings):
    """How a photo becomes features."""

    preset: str = "hf://facebook/dinov2-small"
    """An image encoder: `hf://OWNER/NAME`, or a local folder."""
    image_size: Annotated[int, Field(ge=32, le=2048), Number] | None = 224
    """Photos are resized, without cropping, to a square of this side. `null` keeps their size."""
    layers: Literal["last", "stacked"] = "last"
    """`stacked` joins a ResNet's odd blocks of conv4 and conv5, as for FC-15K."""
    grid: Annotated[int, Field(ge=1, le=64), Number] = 8
    """The last feature map is pooled to this many regions a side."""
    precision: EncoderPrecision = "auto"
    """The number type of the encoder's matrix products. `auto` is `int8` on a CPU for SmolVLM,
    SigLIP and DINOv2, and else `float32`. With `int8`, a pretrained captioner's language model
    also captions in it. `bfloat16` needs instructions for it. Each type's features are cached
    apart."""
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


class Config(Settings):
    """All the settings of a run."""

    fitted_keys = ("order",)

    seed: Annotated[int, Field(ge=0, lt=2**31), Number] = 0
    """Decides the first weights, the order of the data, dropout and sampling."""
    data: DataSettings = DataSettings()
    more_data: list[DataSettings] = Field(default=[])
    """Further datasets to train and validate on, each with the keys of `data` (`--data` again).
    `features` and `min_word_count` are the first dataset's."""
    encoder: EncoderSettings = EncoderSettings()
    decoder: AnyDecoderSettings = DecoderSettings()
    decoding: DecodingOptions = DecodingOptions()
    init_from: str | None = None
    """`RUN`, `RUN:STAGE` or a packed model: start from its best weights. New words join its
    vocabulary."""
    unlabelled: list[str] | None = None
    """Folders of photos without captions, for the labeller to caption (`--unlabelled`)."""
    labeller: str | None = None
    """The model that captions them: a run, a packed model or a pretrained captioner. Unset: `fit`
    first trains `auto` on the data."""
    labels_per_photo: Width = 3
    """The width of the labeller's beam, all of whose captions are learnt from."""
    labels: str | None = None
    """The file of the labeller's captions, which `fit` writes into the run."""
    order: list[StageName] = Field(default=["xe", "scst"], min_length=1)
    """The stages to run. Each starts from the best weights of the one before. If it is unset or
    `auto`, a pretrained captioner leaves out `scst` with under 1,000 training photos."""
    stages: dict[StageName, Annotated[Stage, Field(discriminator="objective")]]
    """Each stage's settings, under a name of your choice."""
    least_validation_photos: Whole = 0
    """With fewer validation photos than this, a later epoch or stage is kept unless it scores worse
    by more than luck would explain."""
    distribute: Literal["auto", "one_device", "mirrored"] = "auto"
    """`auto` uses the workers of `TF_CONFIG` if it is set, and every GPU or CPU replica. `mirrored`
    uses this machine's devices, and `one_device` only one."""
    cpu_replicas: Annotated[int, Field(ge=1, le=64), Number] = 1
    """Splits the CPU into this many devices, for trying replicas without GPUs."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The number type of the matrix products in training. `auto` is `bfloat16` for a pretrained
    captioner's XE on a CPU that gains by it, and else `float32`, which is TF32 on GPUs that have
    it. `float16` comes with loss scaling."""
    checkpoint_minutes: Positive = 10
    """Minutes between checkpoints within an epoch."""
    cache_dir: str | None = None
    """The feature cache. Unset: `TFSCST_CACHE`, else the user's cache folder. Commands that only
    read a run prefer `TFSCST_CACHE` to the run's setting."""
    log_every: Count = 25
    """Steps between training records in `metrics.jsonl`."""

    @model_validator(mode="after")
    def _order_names_stages(self) -> Self:
        for name in self.order:
            if name not in self.stages:
                known = ", ".join(self.stages)
                raise ValueError(f"order names '{name}', but the stages are: {known}")
            if self.order.count(name) > 1:
                raise ValueError(f"order names '{name}' twice; give the second its own name")
        return self

    @field_validator("more_data")
    @classmethod
    def _each_has_a_path(cls, more: list[DataSettings]) -> list[DataSettings]:
        if not all(settings.path for settings in more):
            raise ValueError("each dataset needs a path, as in [{path: data/old}]")
        return more

    @field_validator("encoder")
    @classmethod
    def _has_photos_to_turn(cls, encoder: EncoderSettings, info: ValidationInfo) -> EncoderSettings:
        if encoder.augment and "data" in info.data and info.data["data"].features:
            raise ValueError("augment needs photos, and not ready-made features. Set it to false")
        return encoder

    @field_validator("decoder")
    @classmethod
    def _suits_the_inputs(cls, decoder: DecoderSettings, info: ValidationInfo) -> DecoderSettings:
        if "data" in info.data and "encoder" in info.data:  # or else those have errors already
            changed = [f"encoder.{key}" for key in info.data["encoder"].changed(*NETWORK_KEYS)]
            if info.data["data"].features:
                changed.append("data.features")
            decoder.check_inputs(changed)
        return decoder

    @property
    def is_demo(self) -> bool:
        return self.data.path == DEMO_DATA

    @property
    def photo_model(self) -> str | None:
        """The preset that reads the photos, or None if the run reads ready-made features."""
        if self.data.features:
            return None
        return getattr(self, self.decoder.preset_section).preset

    @property
    def unused_encoder_keys(self) -> tuple[str, ...]:
        """The keys of the `encoder` section that have no effect on this run."""
        return NETWORK_KEYS if self.data.features else self.decoder.fixed_encoder_keys

    def updated(self, section: str, **values: Any) -> Self:
        """Returns the config with other values in one section. They are not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def with_photo_model(self, preset: str) -> Self:
        """Returns the config with another name for its `photo_model`."""
        return self.updated(self.decoder.preset_section, preset=preset)

    def pinned(self) -> Self:
        """Returns the config with the commit that its Hugging Face model has now, if it has one."""
        return self.with_photo_model(hub.pinned(self.photo_model)) if self.photo_model else self

    def with_features(self, features: str | None) -> Self:
        """Returns the config as if `--features` had named these, if there are any."""
        return self.updated("data", features=features or self.data.features)


def with_absolute_paths(config: Config) -> Config:
    """Returns the config with absolute paths, so that it means the same in any working folder."""
    return with_paths(config, lambda path: str(absolute(path)))


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """Returns the config with `change` applied to each local path."""

    def changed(section: Any, *keys: str) -> Any:
        paths = {}
        for key in keys:
            path = getattr(section, key, None)
            if path and not path.startswith(_NOT_LOCAL):
                paths[key] = change(path)
        return section.model_copy(update=paths)

    sections = {
        "data": changed(config.data, *_DATA_PATHS),
        "more_data": [changed(settings, *_DATA_PATHS) for settings in config.more_data],
        "encoder": changed(config.encoder, "preset"),
        "decoder": changed(config.decoder, "preset"),
    }
    if config.unlabelled:
        sections["unlabelled"] = list(map(change, config.unlabelled))
    config = changed(config, "cache_dir", "init_from", "labeller", "labels")
    return config.model_copy(update=sections)
