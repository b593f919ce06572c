"""A run's settings. `make docs` writes their types and docstrings into the manual."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tfscst.config.data import DataSettings
from tfscst.config.decoders import AnyDecoderSettings, DecoderSettings
from tfscst.config.decoding import DecodingOptions
from tfscst.config.encoder import EncoderSettings
from tfscst.config.stages import Stage
from tfscst.config.values import Count, Number, Positive, Precision, Settings, StageName
from tfscst.support import hub

DEMO_DATA = "builtin:demo"
DEMO_ENCODER = "builtin:random"
NETWORK_KEYS = ("preset", "image_size", "layers", "grid")
"""The encoder's settings that a pretrained captioner decides for itself."""


class Config(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**31), Number] = 0
    """Decides the first weights, the order of the data, dropout and sampling."""
    data: DataSettings = DataSettings()
    more_data: list[DataSettings] = Field(default=[])
    """Further datasets to train and validate on, each with the keys of `data` (`--data` again).
    `features`, `rules` and `min_word_count` are the first dataset's."""
    encoder: EncoderSettings = EncoderSettings()
    decoder: AnyDecoderSettings = DecoderSettings()
    decoding: DecodingOptions = DecodingOptions()
    init_from: str | None = None
    """`RUN`, `RUN:STAGE` or a packed model: start from its best weights. New words join its
    vocabulary."""
    order: Annotated[list[StageName], Field(min_length=1)]
    """The stages to run. Each starts from the best weights of the one before."""
    stages: dict[StageName, Annotated[Stage, Field(discriminator="objective")]]
    """Each stage's settings, under a name of your choice."""
    distribute: Literal["auto", "one_device", "mirrored"] = "auto"
    """`auto` uses the workers of `TF_CONFIG` if it is set, and every GPU or CPU replica. `mirrored`
    uses this machine's devices, and `one_device` only one."""
    cpu_replicas: Annotated[int, Field(ge=1, le=64), Number] = 1
    """Splits the CPU into this many devices, for trying replicas without GPUs."""
    precision: Precision = "float32"
    """The number type of the matrix products in training. `float32` is TF32 on GPUs that have it.
    `float16` comes with loss scaling."""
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
    def _has_one_encoder(cls, decoder: DecoderSettings, info: ValidationInfo) -> DecoderSettings:
        if decoder.base_model and {"data", "encoder"} <= info.data.keys():
            unused = [f"encoder.{key}" for key in info.data["encoder"].changed(*NETWORK_KEYS)]
            if unused := unused + ["data.features"] * bool(info.data["data"].features):
                raise ValueError(
                    f"a pretrained captioner reads photos with its own encoder, so {unused[0]} "
                    "does not apply. Leave it out, or choose the config `small`"
                )
        return decoder

    @property
    def is_demo(self) -> bool:
        return self.data.path == DEMO_DATA

    @property
    def photo_model(self) -> str | None:
        """The preset that reads the photos, or None if the run reads ready-made features."""
        return self.decoder.base_model or (None if self.data.features else self.encoder.preset)

    def with_photo_model(self, preset: str) -> Self:
        """Returns the config with another name for its `photo_model`."""
        key = "decoder" if self.decoder.base_model else "encoder"
        return self.model_copy(
            update={key: getattr(self, key).model_copy(update={"preset": preset})}
        )

    def pinned(self) -> Self:
        """Returns the config with the commit that its Hugging Face model has now, if it has one."""
        return self.with_photo_model(hub.pinned(self.photo_model)) if self.photo_model else self

    def with_features(self, features: str | None) -> Self:
        """Returns the config as if `--features` had named these, if there are any."""
        data = self.data.model_copy(update={"features": features or self.data.features})
        return self.model_copy(update={"data": data})
