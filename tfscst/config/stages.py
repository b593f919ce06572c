"""The settings of each kind of stage. `make docs` writes them into the manual."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    field_validator,
    model_validator,
)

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
"""The rewards that count words, each with the validation metric that measures the same."""
REWARD_NAMES = (*METRIC_OF_REWARD, "match")


class RewardTerm(NamedTuple):
    """One term of a stage's reward."""

    name: str
    """A built-in reward, or an import path."""
    weight: float = 1.0
    options: Mapping[str, Any] = {}
    """The keywords of the reward's constructor."""


class _WeightAndOptions(Settings):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue]  # because a checkpoint stores the config as JSON
    weight: Weight = 1.0


def _checked_term(term: Any) -> float | dict[str, Any]:
    """Returns a term as a config stores it: its weight, or a mapping if it has options too."""
    if not isinstance(term, dict):
        return TypeAdapter(Weight, config=Settings.model_config).validate_python(term)
    checked = _WeightAndOptions.model_validate(term)
    return checked.model_dump() if checked.model_extra else checked.weight


def _as_mapping(term: Any) -> dict[str, Any]:
    return dict(term) if isinstance(term, dict) else {"weight": term}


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
    own metric, and `reward` for `match`, a sum or your own function."""
    validation_beam: Width = 1
    """The beam's width in validation. 1 is greedy decoding."""
    validation_loss_images: Count | None = None
    """Measure the validation loss on at most this many images. Captions are scored on all."""
    keep_start: bool = False
    """Validate the stage's first weights as epoch 0, and keep them if every epoch is worse."""
    patience: Count | None = None
    """Stop early after this many epochs without a new best."""
    least_steps: Whole = 0
    """If the stage starts from untrained weights, it trains for this many steps before scores may
    choose an earlier epoch or use up `patience`."""
    stop_when_loss_rises: bool = False
    """Stop early after an epoch that raises the validation loss, even if it is the best."""

    @property
    def metric(self) -> str:
        """The key of the score that `monitor` stands for."""
        return "CIDEr" if self.monitor == "auto" else self.monitor

    @property
    def reward_terms(self) -> list[RewardTerm]:
        """The rewards that the stage trains on."""
        return []

    @property
    def reward_names(self) -> list[str]:
        return [term.name for term in self.reward_terms]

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
    reward: dict[str, Annotated[float | dict[str, Any], BeforeValidator(_checked_term)]] = Field(
        default={"cider": 1.0}
    )
    """Terms by name: `cider`, `bleu`, `rouge`, `meteor`, `match`, or your own as `module:name`. A
    term is a weight, or a mapping of `weight` and the reward's options."""
    reward_eos: bool = True
    """Whether EOS counts as a word in the built-in rewards. It is their option `eos`'s default."""
    bleu_smoothing: bool = False
    """Add one to the counts of BLEU's 2- to 4-grams. It is its option `smoothing`'s default."""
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
    def _expand_short_forms(cls, reward: Any) -> Any:
        """Reads a name alone as a weight of 1, and a key such as `bleu.eos` as an option."""
        if isinstance(reward, str):
            return {reward: 1.0}
        if not isinstance(reward, dict):
            return reward
        terms = dict(reward)
        for key in reward:
            name, _, option = str(key).rpartition(".")
            is_import = ":" in option  # such as `cider.mine:score`
            if (name in REWARD_NAMES or ":" in name) and not is_import:
                terms[name] = _as_mapping(terms.get(name, 1.0)) | {option: terms.pop(key)}
        return terms

    @field_validator("reward")
    @classmethod
    def _terms_are_known(cls, reward: dict[str, Any]) -> dict[str, Any]:
        for name in reward:
            if name not in REWARD_NAMES and not is_import_path(name):
                choices = suggest(name.lower(), REWARD_NAMES)
                raise ValueError(f"'{name}' is not known. {choices} Your own is module:function")
        used = {name: term for name, term in reward.items() if _as_mapping(term)["weight"]}
        if not used:
            raise ValueError("no reward has a weight above 0. Give one, such as {cider: 1}")
        return used

    @model_validator(mode="after")
    def _has_enough_to_compare(self) -> Self:
        if self.baseline == "leave_one_out":
            self._require_two_samples("leave_one_out")
        if self.scale_advantage:
            self._require_two_samples("scale_advantage")
        if self.variance_batches == 1:
            raise ValueError("a variance needs two batches. Set variance_batches to 0, or 2 and up")
        return self

    def _require_two_samples(self, setting: str) -> None:
        if self.samples < 2:
            raise ValueError(f"{setting} compares an image's samples. Set samples to 2 or more")

    @property
    def metric(self) -> str:
        if self.monitor != "auto":
            return self.monitor
        name, *others = self.reward
        return "reward" if others else METRIC_OF_REWARD.get(name, "reward")

    @property
    def reward_terms(self) -> list[RewardTerm]:
        terms = []
        for name, term in self.reward.items():
            options = _as_mapping(term)
            weight = options.pop("weight")
            if name in METRIC_OF_REWARD:
                options.setdefault("eos", self.reward_eos)
            if name == "bleu":
                options.setdefault("smoothing", self.bleu_smoothing)
            terms.append(RewardTerm(name, weight, options))
        return terms

    def trained_rows(self, references: float) -> float:
        return self.samples

    def decoded_rows(self, max_length: int) -> int:
        completes_every_prefix = self.baseline in ("time_dependent", "true_scst")
        return self.samples * (max_length if completes_every_prefix else 1)

    def describe_training(self) -> tuple[str, str, str]:
        baseline: str = self.baseline
        if self.baseline == "beam":
            baseline += f"({self.baseline_beam})"
        if self.baseline == "true_scst":
            baseline += f"({self.lookahead})"
        if self.curriculum:
            baseline += "+curriculum"
        if self.scale_advantage:
            baseline += "+scaled"
        if self.updates > 1:
            baseline += f"+ppo({self.updates},{self.ratio_clip:g})"
        if self.kl:
            baseline += f"+kl({self.kl:g})"
        reward = "+".join(map(self._describe_term, self.reward))
        return reward, "yes" if self.reward_eos else "no", baseline

    def _describe_term(self, name: str) -> str:
        """Returns a term as a signature shows it, such as `0.5*rouge(eos=False)`."""
        options = _as_mapping(self.reward[name])
        weight = options.pop("weight")
        text = name if weight == 1 else f"{weight:g}*{name}"
        if name == "bleu" and options.pop("smoothing", self.bleu_smoothing):
            text += "-smoothed"
        listed = ",".join(f"{key}={value}" for key, value in options.items())
        return f"{text}({listed})" if listed else text


class PolicyGradientStage(PolicyGradientSettings):
    objective: Literal["policy_gradient"]
    """Policy gradient on a reward."""


class TeacherStage(CrossEntropySettings):
    can_caption = False
    trains = "teacher"
    objective: Literal["teacher"]
    """HSG's teacher: cross-entropy for a decoder that starts from an encoding of the references."""
    monitor: Literal["loss"] = "loss"
    """The validation loss chooses the best epoch."""


class TransformationStage(StageSettings):
    can_caption = False
    trains = "student"
    needs_teacher = True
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
        if self.centre_penalty:
            self._require_two_samples("centre_penalty")
        return self


GuidedStage = GuidedCrossEntropyStage | GuidedPolicyGradientStage
Stage = CrossEntropyStage | PolicyGradientStage | TeacherStage | TransformationStage | GuidedStage
