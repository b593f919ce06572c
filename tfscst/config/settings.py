"""Every setting, with its type, default and meaning. The defaults are the SCST paper's."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import platformdirs
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tfscst.support.files import absolute

DEMO_DATA = "builtin:demo"
DEMO_ENCODER = "builtin:random"
HUB_PREFIX = "hf://"


def _refuse_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, and YAML reads this one as true or false")
    return value


_Number = BeforeValidator(_refuse_booleans)
Count = Annotated[int, Field(ge=1), _Number]
Positive = Annotated[float, Field(gt=0), _Number]
Weight = Annotated[float, Field(ge=0), _Number]
Probability = Annotated[float, Field(ge=0, le=1), _Number]
StageName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]
Metric = Literal["CIDEr", "Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "ROUGE_L", "loss"]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class DataSettings(Settings):
    path: str | None = None
    """An annotation file or a dataset's folder. With none, `fit` runs the demo."""
    images: str | None = None
    """The photos' folder, if it is not found beside the annotations."""
    required: bool = False
    """Refuse to run without `path`, instead of running the demo."""
    limit: Count | None = None
    """At most this many images per split, for trials."""
    min_word_count: Count = 5
    """Words that the training split holds fewer times become the unknown token."""


class EncoderSettings(Settings):
    preset: str = "hf://timm/resnet50.a1_in1k"
    """A convolutional keras-hub backbone: `hf://OWNER/NAME`, or a local folder."""
    image_size: Annotated[int, Field(ge=32, le=2048), _Number] = 224
    """Photos are resized, without cropping, to a square of this side."""
    grid: Annotated[int, Field(ge=1, le=64), _Number] = 7
    """The last feature map is max-pooled to this many regions a side."""


class DecoderSettings(Settings):
    kind: Literal["fc", "att2in", "att2all", "updown"] = "att2all"
    """Where the image enters the LSTM."""
    units: Count = 512
    """The size of the LSTM, the embeddings and the attention."""
    dropout: Annotated[float, Field(ge=0, lt=1), _Number] = 0.5
    """Dropout on the hidden state, before the output layer."""
    standardize: bool = False
    """Centre and scale features by the training split's statistics, kept with the weights."""
    max_length: Annotated[int, Field(ge=1, le=512), _Number] = 20
    """The most words in a generated caption. Longer captions are shortened for XE."""


class Decay(Settings):
    factor: Annotated[float, Field(gt=0, le=1), _Number] = 1.0
    """The learning rate is multiplied by this..."""
    every: Count = 3
    """...after every so many epochs."""


class ScheduledSampling(Settings):
    increase: Probability = 0.05
    """The chance of feeding back the model's own word rises by this..."""
    every: Count = 5
    """...after every so many epochs..."""
    limit: Probability = 0.25
    """...up to this."""
    feed: Literal["sample", "greedy"] = "sample"
    """Feed back a sample (the paper's text) or the most probable word (its supplement)."""

    def probability(self, epoch: int) -> float:
        """Returns the chance of feeding back in `epoch`, counted from 1."""
        return min(self.limit, self.increase * ((epoch - 1) // self.every))


class StageSettings(Settings):
    can_caption: ClassVar[bool] = True

    epochs: Count = 20
    """Passes over the training images."""
    batch_size: Count = 10
    """Images a step, over all replicas."""
    learning_rate: Positive = 5e-4
    """Adam's rate in the first epoch."""
    decay: Decay = Decay()
    clip_value: Positive | None = 0.1
    """Each gradient value is clipped to this magnitude."""
    monitor: Metric = "CIDEr"
    """The validation metric that chooses the best epoch."""
    patience: Count | None = None
    """Stop early after this many epochs without a new best."""

    def rate(self, epoch: int) -> float:
        """Returns the learning rate in `epoch`, counted from 1."""
        return self.learning_rate * self.decay.factor ** ((epoch - 1) // self.decay.every)


class CrossEntropySettings(StageSettings):
    captions_per_image: Count = 5
    """An image with more captions gives another choice of them each epoch."""
    scheduled_sampling: ScheduledSampling = ScheduledSampling()


class CrossEntropyStage(CrossEntropySettings):
    objective: Literal["xe"]
    """Cross-entropy on the references."""


class RewardWeights(Settings):
    cider: Positive = 1.0
    """The weight of CIDEr-D, in which EOS counts as a word."""


class PolicyGradientSettings(StageSettings):
    learning_rate: Positive = 5e-5
    """Adam's rate in the first epoch."""
    baseline: Literal["greedy"] = "greedy"
    """What a sample's reward is compared with. `greedy` is SCST."""
    samples: Count = 5
    """Captions sampled for each image."""
    temperature: Positive = 1.0
    """Divides the logits of the distribution that is sampled and differentiated."""
    reward: RewardWeights = RewardWeights()


class PolicyGradientStage(PolicyGradientSettings):
    objective: Literal["policy_gradient"]
    """Policy gradient on a reward."""


class TeacherStage(CrossEntropySettings):
    can_caption = False
    objective: Literal["teacher"]
    """HSG's teacher: cross-entropy for a decoder that starts from an encoding of the references."""
    monitor: Literal["loss"] = "loss"
    """The validation loss chooses the best epoch."""


class TransformationStage(StageSettings):
    can_caption = False
    objective: Literal["transformation"]
    """Trains the network that estimates the teacher's initial state from the image."""
    monitor: Literal["loss"] = "loss"
    """The validation loss chooses the best epoch."""


class GuidedCrossEntropyStage(CrossEntropySettings):
    objective: Literal["guided_xe"]
    """Cross-entropy, plus the distance of the hidden states from the teacher's."""
    guidance: Weight = 0.003
    """λ, the weight of the state losses."""


class GuidedPolicyGradientStage(PolicyGradientSettings):
    objective: Literal["guided_policy_gradient"]
    """Policy gradient on a reward, less the distance of the hidden states from the teacher's."""
    guidance: Weight = 0.0003
    """λ, the weight of the state losses."""


GuidedStage = GuidedCrossEntropyStage | GuidedPolicyGradientStage
Stage = CrossEntropyStage | PolicyGradientStage | TeacherStage | TransformationStage | GuidedStage


class Config(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**31), _Number] = 0
    """Decides the first weights, the order of the data, dropout and sampling."""
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    decoder: DecoderSettings = DecoderSettings()
    init_from: str | None = None
    """`RUN` or `RUN:STAGE`: start from that run's best weights and vocabulary."""
    order: Annotated[list[StageName], Field(min_length=1)]
    """The stages to run. Each starts from the best weights of the one before."""
    stages: dict[StageName, Annotated[Stage, Field(discriminator="objective")]]
    distribute: Literal["auto", "one_device", "mirrored"] = "auto"
    """`auto` mirrors the model when there are several GPUs."""
    cpu_replicas: Annotated[int, Field(ge=1, le=64), _Number] = 1
    """Splits the CPU into this many devices, for trying `mirrored` without GPUs."""
    cache_dir: str | None = None
    """The feature cache. Unset: `TFSCST_CACHE`, else the user's cache folder."""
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

    @property
    def is_demo(self) -> bool:
        return self.data.path == DEMO_DATA


def cache_folder(configured: str | Path | None = None) -> Path:
    chosen = configured or os.environ.get("TFSCST_CACHE") or platformdirs.user_cache_dir("tfscst")
    return absolute(chosen)
