"""The settings of each kind of stage. `make docs` writes them into the manual."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tfscst.config.values import (
    Count,
    Number,
    Positive,
    Probability,
    Settings,
    Weight,
    Whole,
    Width,
)
from tfscst.support.errors import suggest
from tfscst.support.importing import is_import_path

Monitor = Literal[
    "auto", "CIDEr", "Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "loss", "reward"
]
BaselineName = Literal[
    "greedy",
    "beam",
    "none",
    "learned",
    "time_dependent",
    "true_scst",
    "control_variate",
    "leave_one_out",
]
Role = Literal["plain", "teacher", "student"]
"""Whether a decoder starts from zeros, from the references, or from an estimate of that state."""
METRIC_OF_REWARD = {"cider": "CIDEr", "bleu": "Bleu_4", "rouge": "ROUGE_L", "meteor": "METEOR"}


class Decay(Settings):
    factor: Annotated[float, Field(gt=0, le=1), Number] = 1.0
    """Multiplies the learning rate every `decay.every` epochs."""
    every: Count = 3
    """Epochs between decays of the learning rate."""


class ScheduledSampling(Settings):
    increase: Probability = 0.05
    """How much the probability of feeding back the model's own word rises each time."""
    every: Count = 5
    """Epochs between rises of the feedback probability."""
    limit: Probability = 0.25
    """The highest feedback probability."""
    feed: Literal["sample", "greedy"] = "sample"
    """Feed back a sample (the paper's text) or the most probable word (its supplement)."""

    def probability(self, epoch: int) -> float:
        """Returns the chance of feeding back in `epoch`, counted from 1."""
        return min(self.limit, self.increase * ((epoch - 1) // self.every))


class StageSettings(Settings):
    can_caption: ClassVar[bool] = True
    """Whether the stage's weights can write a caption from an image alone."""
    trains: ClassVar[Role | None] = None
    """The role that the stage gives the decoder. With None, the decoder keeps the one it has."""
    needs_teacher: ClassVar[bool] = False
    """Whether the stage reads a trained HSG teacher."""

    epochs: Count = 20
    """Passes over the training images."""
    batch_size: Count = 10
    """Images a step, over all replicas."""
    micro_batches: Annotated[int, Field(ge=1, le=256), Number] = 1
    """Each replica accumulates a step's gradient over this many parts. It saves memory, and changes
    no result."""
    steps_per_execution: Annotated[int, Field(ge=1, le=64), Number] = 1
    """Steps for each call from Python. More keep a GPU from waiting, and change no result. It is 1
    if the reward runs in Python or `updates` is above 1."""
    learning_rate: Positive = 5e-4
    """Adam's highest rate. Each stage has a new Adam."""
    warmup_steps: Whole = 0
    """The rate rises in a straight line over the stage's first this many steps."""
    schedule: Literal["steps", "cosine"] = "steps"
    """`steps` lowers the rate as `decay` says. `cosine` instead lowers it smoothly after the
    warm-up, to 0 at the end of `epochs`."""
    decay: Decay = Decay()
    weight_decay: Weight = 0
    """AdamW's weight decay: each step shrinks the decoder's matrices by this times the learning
    rate."""
    clip_value: Positive | None = 0.1
    """Each gradient value is clipped to this magnitude. `null` turns that off."""
    clip_norm: Positive | None = None
    """The whole gradient is scaled down to this norm. If set, it replaces `clip_value`."""
    average_epochs: Weight = 0
    """Validate and keep a moving average of the weights, over about this many epochs. 0 is off."""
    monitor: Monitor = "auto"
    """The validation metric that chooses the best epoch. `auto` is CIDEr for XE, a single reward's
    own metric, and `reward` for a sum or your own function."""
    validation_beam: Width = 1
    """The beam's width in validation. 1 is greedy decoding."""
    validation_loss_images: Count | None = None
    """Measure the validation loss on at most this many images. Captions are scored on all."""
    keep_start: bool = False
    """Validate the stage's first weights as epoch 0, and keep them if every epoch is worse."""
    patience: Count | None = None
    """Stop early after this many epochs without a new best."""

    @property
    def metric(self) -> str:
        """The key of the score that `monitor` stands for."""
        return "CIDEr" if self.monitor == "auto" else self.monitor

    @property
    def reward_names(self) -> list[str]:
        """The rewards that the stage trains on."""
        return []

    def trained_rows(self, references: float) -> float:
        """Returns how many captions a step scores for an image that has this many references."""
        return 0

    def decoded_rows(self, max_length: int) -> int:
        """Returns the most captions that a step generates at once for an image."""
        return 0

    def describe_training(self) -> tuple[str, str, str]:
        """Returns the reward, whether it counts EOS, and the baseline, for a score's signature."""
        return "-", "-", "-"


class CrossEntropySettings(StageSettings):
    captions_per_image: Count = 5
    """The most references of an image in one epoch. An image with more uses a different subset each
    epoch."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1), Number] = 0
    """The share of each target that is spread evenly over the vocabulary. The validation loss
    has none."""
    scheduled_sampling: ScheduledSampling = ScheduledSampling()

    def trained_rows(self, references: float) -> float:
        return min(references, self.captions_per_image)


class CrossEntropyStage(CrossEntropySettings):
    objective: Literal["xe"]
    """Cross-entropy on the references."""


class PolicyGradientSettings(StageSettings):
    learning_rate: Positive = 5e-5
    """As for every stage, with a lower default."""
    baseline: BaselineName = "greedy"
    """What a sample's reward is compared with. `greedy` is SCST."""
    baseline_beam: Width = 2
    """The width of the `beam` baseline."""
    lookahead: Whole = 1
    """How many further sampled words `true_scst` keeps before it completes a caption greedily."""
    curriculum: bool = False
    """MIXER's: XE on the start of a reference, and policy gradient on its last words."""
    curriculum_words: Count = 1
    """How many more of a reference's last words are sampled in each new epoch."""
    samples: Count = 5
    """Captions sampled for each image."""
    temperature: Positive = 1.0
    """Divides the logits of the distribution that is sampled and differentiated."""
    reward: dict[str, Weight] = Field(default={"cider": 1.0})
    """Weights by name: `cider`, `bleu`, `rouge`, `meteor`, or your own as `module:function`."""
    reward_eos: bool = True
    """Whether EOS counts as a word in the built-in rewards."""
    bleu_smoothing: bool = False
    """Add one to the counts of BLEU's 2- to 4-grams."""
    kl: Weight = 0
    """β: adds β Σ_t KL(p_t ‖ p_start,t), which keeps the model near the stage's first weights."""
    scale_advantage: bool = False
    """Divide by the standard deviation of each image's rewards, as GRPO does."""
    updates: Annotated[int, Field(ge=1, le=64), Number] = 1
    """Updates on each batch of samples. More than 1 is PPO."""
    ratio_clip: Positive = 0.2
    """PPO stops pushing a token once its probability has changed by this share."""
    variance_batches: Whole = 0
    """After each epoch, measure the gradient's variance over this many batches. That compiles the
    gradient once more."""

    @field_validator("reward", mode="before")
    @classmethod
    def _a_name_alone_has_weight_one(cls, reward: Any) -> Any:
        return {reward: 1.0} if isinstance(reward, str) else reward

    @field_validator("reward")
    @classmethod
    def _terms_are_known(cls, reward: dict[str, float]) -> dict[str, float]:
        for name in reward:
            if name not in METRIC_OF_REWARD and not is_import_path(name):
                choices = suggest(name.lower(), METRIC_OF_REWARD)
                raise ValueError(f"'{name}' is not known. {choices} Your own is module:function")
        if not any(reward.values()):
            raise ValueError("no reward has a weight above 0. Give one, such as {cider: 1}")
        return {name: weight for name, weight in reward.items() if weight}

    @model_validator(mode="after")
    def _has_enough_to_compare(self) -> Self:
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise ValueError("leave_one_out compares an image's samples. Set samples to 2 or more")
        if self.scale_advantage and self.samples < 2:
            raise ValueError(
                "scale_advantage compares an image's samples. Set samples to 2 or more"
            )
        if self.variance_batches == 1:
            raise ValueError("a variance needs two batches. Set variance_batches to 0, or 2 and up")
        return self

    @property
    def metric(self) -> str:
        if self.monitor != "auto":
            return self.monitor
        name, *others = self.reward
        return "reward" if others else METRIC_OF_REWARD.get(name, "reward")

    @property
    def reward_names(self) -> list[str]:
        return list(self.reward)

    def trained_rows(self, references: float) -> float:
        return self.samples

    def decoded_rows(self, max_length: int) -> int:
        completes_every_prefix = self.baseline in ("time_dependent", "true_scst")
        return self.samples * (max_length if completes_every_prefix else 1)

    def describe_training(self) -> tuple[str, str, str]:
        terms = []
        for name, weight in self.reward.items():
            smoothed = "-smoothed" if name == "bleu" and self.bleu_smoothing else ""
            terms.append(("" if weight == 1 else f"{weight:g}*") + name + smoothed)
        sizes = {"beam": f"({self.baseline_beam})", "true_scst": f"({self.lookahead})"}
        options = {
            "+curriculum": self.curriculum,
            "+scaled": self.scale_advantage,
            f"+ppo({self.updates},{self.ratio_clip:g})": self.updates > 1,
            f"+kl({self.kl:g})": self.kl > 0,
        }
        used = "".join(option for option, is_on in options.items() if is_on)
        baseline = self.baseline + sizes.get(self.baseline, "") + used
        return "+".join(terms), "yes" if self.reward_eos else "no", baseline

    def sampled_words(self, epoch: int) -> int:
        """Returns how many of a reference's last words the curriculum samples in `epoch`."""
        return self.curriculum_words * epoch


class PolicyGradientStage(PolicyGradientSettings):
    objective: Literal["policy_gradient"]
    """Policy gradient on a reward."""


class TeacherStage(CrossEntropySettings):
    can_caption, trains = False, "teacher"
    objective: Literal["teacher"]
    """HSG's teacher: cross-entropy for a decoder that starts from an encoding of the references."""
    monitor: Literal["loss"] = "loss"
    """The validation loss chooses the best epoch."""


class TransformationStage(StageSettings):
    can_caption, trains, needs_teacher = False, "student", True
    objective: Literal["transformation"]
    """HSG: trains the network that estimates the teacher's initial state from the image."""
    monitor: Literal["loss"] = "loss"
    """The validation loss chooses the best epoch."""


class GuidedCrossEntropyStage(CrossEntropySettings):
    needs_teacher = True
    objective: Literal["guided_xe"]
    """HSG: cross-entropy, plus the distance of the hidden states from the teacher's."""
    guidance: Weight = 0.003
    """λ, the weight of the state losses, in `guided_xe`. At 0 they are still logged."""


class GuidedPolicyGradientStage(PolicyGradientSettings):
    needs_teacher = True
    objective: Literal["guided_policy_gradient"]
    """HSG: policy gradient on a reward, less that distance."""
    guidance: Weight = 0.0003
    """λ in `guided_policy_gradient`."""
    centre_penalty: bool = False
    """Subtracts from each word's state penalty the mean penalty of the image's other samples at
    that position. This reduces noise and adds no bias."""

    @model_validator(mode="after")
    def _has_samples_to_centre(self) -> Self:
        if self.centre_penalty and self.samples < 2:
            raise ValueError("centre_penalty compares an image's samples. Set samples to 2 or more")
        return self


GuidedStage = GuidedCrossEntropyStage | GuidedPolicyGradientStage
Stage = CrossEntropyStage | PolicyGradientStage | TeacherStage | TransformationStage | GuidedStage
