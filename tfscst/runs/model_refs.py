"""What `caption`, `evaluate` and `export` load: a run's stage, or an untrained pretrained model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfscst.config.decoders import PretrainedSettings
from tfscst.config.settings import Config
from tfscst.config.stages import CrossEntropyStage, Stage
from tfscst.runs.contents import RunMetadata
from tfscst.runs.folder import RunFolder
from tfscst.runs.packed import hub_folder, read_manifest
from tfscst.runs.stage_refs import StageRef, open_captioner, split_stage
from tfscst.runs.state import ConfidenceCheck, StageResult
from tfscst.runs.summary import TrainingSummary
from tfscst.support.cache_folder import CACHE_VARIABLE
from tfscst.support.errors import InputError, short_list
from tfscst.support.files import absolute, file_digest, user_path
from tfscst.support.hub import CONFIG_FILE, HUB_PREFIX, without_revision
from tfscst.support.importing import check_importable, is_import_path, trust
from tfscst.support.terminal import log
from tfscst.text.tokenizer import NO_STYLE, CaptionStyle

_UNTRAINED = "untrained"


@dataclass(frozen=True)
class ModelRef:
    """A model that can caption, described without loading it."""

    name: str
    """The run's path or the pretrained model's name, as it was given."""
    config: Config
    stage: str
    result: StageResult
    words: Sequence[str] = ()
    """The vocabulary that its run stores."""
    metadata: RunMetadata | None = None
    """What it was trained on, if it was trained."""
    run: RunFolder | None = None
    """Its run or packed model, if it was trained."""
    summary: TrainingSummary | None = None
    """What it remembers of its training data. Runs of format 1 have none."""

    @classmethod
    def of_stage(cls, stage_ref: StageRef, name: str | None = None) -> Self:
        run, stage = stage_ref
        config = run.checked_config()
        # Whoever trained the run chose its cache_dir, so this user's own choice comes first.
        if os.environ.get(CACHE_VARIABLE):
            config = config.model_copy(update={"cache_dir": None})
        result = stage_ref.result
        return cls(
            name=name or str(run.path),
            config=config,
            stage=stage,
            result=result,
            words=run.words(),
            metadata=run.metadata(),
            run=run,
            summary=_read_summary(run) if result.calibration else None,
        )

    @classmethod
    def untrained(cls, name: str, stage: str | None = None) -> Self:
        """Returns a pretrained captioner as its publisher made it, with the default prompt."""
        if stage not in (None, _UNTRAINED):
            raise InputError(f"{name} is no run, so it has no stage '{stage}'. Leave --stage out.")
        config = Config(
            decoder=PretrainedSettings(kind="pretrained", preset=name),
            order=[_UNTRAINED],
            stages={_UNTRAINED: CrossEntropyStage(objective="xe")},
        )
        return cls(name, config, _UNTRAINED, StageResult(monitor="CIDEr"))

    def for_others(self) -> Self:
        """Returns the model without what would tell of any one training photo or caption."""
        if not (self.summary and self.result.calibration):
            return self
        summary, calibration = self.summary.for_others(self.result.calibration)
        result = self.result.model_copy(update={"calibration": calibration})
        return replace(self, summary=summary, result=result)

    def for_export(self) -> Self:
        """Returns `for_others` in float32. A server has no int8 engine, nor XLA for bfloat16."""
        return self.for_others().in_precision("float32")

    def in_precision(self, precision: str) -> Self:
        """Returns the model with another `encoder.precision`."""
        return replace(self, config=self.config.updated("encoder", precision=precision))

    def with_prompt(self, prompt: str) -> Self:
        """Returns a pretrained captioner with another instruction, and so without confidence."""
        if not isinstance(self.config.decoder, PretrainedSettings):
            raise InputError(
                f"--prompt is for a pretrained captioner, and {self.name} reads no instruction. "
                "Leave it out."
            )
        if prompt == self.config.decoder.prompt:
            return self
        return replace(self, config=self.config.updated("decoder", prompt=prompt), summary=None)

    def all_stages(self) -> list[Self]:
        """Returns each stage of its run that can caption, in order."""
        results = self.run.results() if self.run else {self.stage: self.result}
        return [
            replace(self, stage=stage, result=result)
            for stage, result in results.items()
            if result.can_caption
        ]

    @property
    def weights(self) -> Path | None:
        """The file of its trained weights."""
        return self.run.weights_file(self.stage) if self.run else None

    @property
    def identity(self) -> list[str | None]:
        """All of the model that decides its captions."""
        weights = file_digest(self.weights) if self.weights else None
        return [weights, repr(self.config.encoder), repr(self.config.decoder)]

    @property
    def spellings(self) -> dict[str, str]:
        return self.run.spellings() if self.run else {}

    @property
    def style(self) -> CaptionStyle:
        return self.run.style() if self.run else NO_STYLE

    @property
    def previewed_photos(self) -> list[Path]:
        previews = self.run.previews(self.stage, self.result.best_epoch or 0) if self.run else []
        return [Path(preview["photo"]) for preview in previews]

    @property
    def settings(self) -> Stage:
        return self.config.stages[self.stage]

    @property
    def is_fine_tuned(self) -> bool:
        """Whether it learnt from another model, and so may know photos beyond its dataset's."""
        if self.run and self.run.is_packed:
            return read_manifest(self.run.path).fine_tuned
        return bool(self.config.init_from or self.config.labels)

    @property
    def is_demo(self) -> bool:
        return bool(self.metadata and self.metadata.demo)

    @property
    def dataset(self) -> dict[str, str] | None:
        """The hashes of the splits that it was trained and validated on."""
        return self.metadata.dataset if self.metadata else None

    @property
    def export_name(self) -> str:
        """The default name of its exports, which keeps `runs/fc/1` and `runs/att/1` apart."""
        parts = absolute(without_revision(self.name)).parts
        is_nested = parts[-3:-2] == ("runs",) and parts[-2] != "runs"
        return "-".join(parts[-2:]) if is_nested and self.metadata else parts[-1]


def confidence_check(members: Sequence[ModelRef]) -> ConfidenceCheck | None:
    """Returns how well these members' confidence works, or None if they are not calibrated."""
    calibrations = [member.result.calibration for member in members if member.summary]
    checks = [calibration.check for calibration in calibrations if calibration]
    if len(checks) < len(members):
        return None
    if len(checks) == 1 or not any(check.beats_chance for check in checks):
        return checks[0]
    return ConfidenceCheck()  # an ensemble has no validation of its own


def names_pretrained_model(name: str | Path) -> bool:
    """Returns whether `name` is in transformers' format, and so neither a run nor packed."""
    if str(name).startswith(HUB_PREFIX):
        return hub_folder(split_stage(name)[0]) is None
    return (user_path(name) / CONFIG_FILE).is_file() and not RunFolder(name).exists()


def open_ensemble(names: Iterable[str | Path], stage: str | None) -> list[ModelRef]:
    """Opens each member of an ensemble, and checks that they all have the same vocabulary."""
    members = []
    for name in names:
        if names_pretrained_model(name):
            members.append(ModelRef.untrained(str(name), stage))
        else:
            members.append(ModelRef.of_stage(open_captioner(name, stage), split_stage(name)[0]))
    first = members[0]
    for other in members[1:]:
        if first.config.decoder.family != other.config.decoder.family:
            raise InputError(
                f"Only one of {first.name} and {other.name} is a pretrained captioner, so they "
                "have different tokens and cannot form an ensemble."
            )
        if other.words != first.words:
            unshared = sorted(set(other.words) ^ set(first.words))
            why = "the words are in another order"
            if unshared:
                why = f"only one has {short_list(unshared)}"
            raise InputError(
                f"{first.name} and {other.name} have different vocabularies ({why}), so they "
                "cannot form an ensemble. Train them on the same data and data.min_word_count."
            )
    return members


def open_to_caption(
    names: Sequence[str | Path], stage: str | None, trusts_code: bool
) -> list[ModelRef]:
    """Does what `open_ensemble` does, and checks that the members' decoders can be imported."""
    members = open_ensemble(names, stage)
    for member in members:
        if trusts_code and member.run:
            trust(member.run.path)
        if is_import_path(member.config.decoder.kind):
            check_importable(member.config.decoder.kind, "decoder.kind")
    if members[0].is_demo:
        log.info(f"{names[0]} is a demo run: it knows generated scenes of shapes only.")
    return members


def _read_summary(run: RunFolder) -> TrainingSummary | None:
    # A packed model's publisher may have removed the file, which is no damage.
    if run.is_packed and not run.summary_file.exists():
        return None
    try:
        return TrainingSummary.read(run.summary_file)
    except InputError as error:
        log.warning(f"Captions get no confidence: {error}")
        return None
