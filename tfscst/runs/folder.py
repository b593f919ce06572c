"""A run's folder: all that the trainer, the other commands and any viewer share."""

import gzip
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from tfscst.config.loading import dump_config, load_config
from tfscst.config.settings import Config, with_paths
from tfscst.runs.contents import (
    FORMAT_VERSION,
    Contents,
    EpochCaptions,
    HeldOutScores,
    ImageScores,
    ParentScores,
    Preview,
    RunMetadata,
    SplitChoices,
    StoredVocabulary,
    ValidationPhoto,
    check_format,
    read_as,
)
from tfscst.runs.older_formats.folders import is_older, last_stage_if_older
from tfscst.runs.older_formats.settings import with_released_rules
from tfscst.runs.packed import MANIFEST, check_whole, hub_folder
from tfscst.runs.state import StageResult, best_stage
from tfscst.support import files
from tfscst.support.errors import InputError, suggest
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.importing import is_import_path
from tfscst.text.tokenizer import CaptionStyle

# The files and folders that `fit` writes, or that make a packed model.
_OWN_NAMES = {"run.json", "config.yaml", "vocabulary.json", "split.json", "records", MANIFEST}
_OWN_NAMES |= {"weights", "teacher.safetensors", "summary.safetensors", "photos.safetensors"}
_OWN_NAMES |= {"results.json", "parent.json", "scores", "previews", "validation", "checkpoints"}
_OWN_NAMES |= {"metrics.jsonl", "tensorboard", "status.json", "log.txt", "test.json"}
_OWN_NAMES |= {".lock", ".stop", ".launch.json", "review.json"}


class RunFolder:
    """The paths of one run, and typed access to its files. docs/training.md lists them."""

    def __init__(self, path: str | Path) -> None:
        self.path = files.user_path(path)
        self.metadata_file = self.path / "run.json"
        self.results_file = self.path / "results.json"
        self.test_file = self.path / "test.json"
        self.lock_file = self.path / ".lock"
        self.stop_request = self.path / ".stop"
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.status_file = self.path / "status.json"
        self.log_file = self.path / "log.txt"
        self.inherited_teacher = self.path / "teacher.safetensors"
        self.summary_file = self.path / "summary.safetensors"
        self.training_photos_file = self.path / "photos.safetensors"
        self.records = self.path / "records"
        self.vocabulary_file = self.path / "vocabulary.json"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self._split_file = self.path / "split.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Returns a run or a packed model that exists, in a format that this version knows."""
        run = cls(path)
        if str(path).startswith(HUB_PREFIX):
            folder = hub_folder(str(path))
            if not folder:
                raise InputError(f"{path} is not a packed model: it has no {MANIFEST}.")
            run = cls(folder)
        if run.is_packed:
            check_whole(run.path)
        if not run.exists():
            raise InputError(f"{path} is not a run: it has no run.json. Give a folder made by fit.")
        run.metadata()  # refuses a newer format
        return run

    def exists(self) -> bool:
        return self.metadata_file.is_file()

    def has_checkpoint(self) -> bool:
        return self.exists() and any(self.checkpoints.glob("*"))

    @property
    def is_packed(self) -> bool:
        """Whether this is a packed model, which has only what captioning and `init_from` need."""
        return (self.path / MANIFEST).is_file()

    def owns(self, path: Path) -> bool:
        """Returns whether a path under the folder is one that `fit` writes, or may yet write."""
        return path.relative_to(self.path).parts[0].lower() in _OWN_NAMES

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be, and keeps other trainers out while this process lives."""
        is_new = not self.path.exists()
        lock = FileLock(self.lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.exists() and self._holds_other_files():
                raise InputError(f"{self.path} holds files, but no run. Choose another --run-dir.")
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another process is training {self.path}. Stop it, or choose another --run-dir."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be written ({error.strerror}). Choose another --run-dir."
            ) from None
        try:
            files.remove_partial_files(self.path)
            yield
        finally:
            lock.release()
            if is_new and not self.exists():
                files.remove(self.path)

    def initialize(
        self,
        metadata: RunMetadata,
        config: Config,
        words: Sequence[str],
        spellings: dict[str, str],
        style: CaptionStyle,
        split: list[SplitChoices],
    ) -> None:
        """Writes the files of a new run."""
        self.test_file.unlink(missing_ok=True)  # that of a run which has lost its checkpoints
        self._write_metadata(metadata, config, words)
        vocabulary = {"words": words, "spellings": spellings, **style._asdict()}
        files.write_json(self.vocabulary_file, vocabulary)
        files.write_json(self._split_file, {"datasets": [each.model_dump() for each in split]})
        self.write_config(config)

    def mark_current_format(self, config: Config) -> None:
        """Records, before an older run is trained further or packed, that it has today's files."""
        if is_older(self.metadata()):
            self._write_metadata(self.metadata(), config, self.words())

    def record_precision(self, precision: Mapping[str, str]) -> None:
        """Records the number types that this machine has chosen. The format must be today's."""
        stored = self.metadata().model_dump()
        files.write_json(self.metadata_file, stored | {"precision": dict(precision)})

    def _write_metadata(self, metadata: RunMetadata, config: Config, words: Sequence[str]) -> None:
        """Writes `run.json`, with what reveals a later edit of the words or of the model."""
        stored = metadata.model_dump()
        stored["format"] = FORMAT_VERSION
        stored["words"] = files.json_digest(list(words))
        stored["settings"] = _model_settings(config)
        files.write_json(self.metadata_file, stored)

    def metadata(self) -> RunMetadata:
        """Returns the contents of `run.json`, unless a newer tfscst wrote them."""
        check_format(self.metadata_file, FORMAT_VERSION, f"{self.path} has run format")
        return read_as(self.metadata_file, RunMetadata)

    def config(self) -> Config:
        config = with_released_rules(load_config(self.config_file))
        if not self.is_packed:
            return with_paths(config, self.own_records)
        # A pack's paths are bare names. Its base model may lie inside it, but its data never does.
        config = with_paths(config, lambda name: str(files.absolute(self.path / name)))
        config = config.updated("data", path=config.data.path if config.is_demo else None)
        return config.model_copy(update={"more_data": [], "cache_dir": None})

    def checked_config(self) -> Config:
        """Returns the config, unless it was edited so that it no longer describes the weights."""
        config = self.config()
        found = _model_settings(config)
        for key, trained in self.metadata().settings.items():
            # A user's decoder may have moved to another module. Its weights' shapes are checked.
            is_import = key == "decoder.kind" and is_import_path(config.decoder.kind)
            if found.get(key) != trained and not is_import:
                raise InputError(
                    f"{self.config_file} is damaged: {key} is {found.get(key)}, but the weights "
                    f"were trained with {trained}. Undo the edit, or restore it from a copy."
                )
        return config

    def write_config(self, config: Config) -> None:
        files.write_text(self.config_file, dump_config(config))

    def split_choices(self) -> list[SplitChoices] | None:
        """Returns how the run split each of its datasets. Packs and older runs do not say."""
        if not self._split_file.exists():
            return None
        return read_as(self._split_file, list[SplitChoices], key="datasets")

    def words(self) -> list[str]:
        words = read_as(self.vocabulary_file, StoredVocabulary).words
        if self.metadata().words not in (None, files.json_digest(words)):
            raise InputError(
                f"{self.vocabulary_file} is damaged: its words, or their order, are not those that "
                "the weights were trained with. Restore it from a copy."
            )
        return words

    def spellings(self) -> dict[str, str]:
        return read_as(self.vocabulary_file, StoredVocabulary).spellings

    def style(self) -> CaptionStyle:
        stored = read_as(self.vocabulary_file, StoredVocabulary)
        return CaptionStyle(stored.capitalized, stored.ending)

    def parent_scores(self) -> ParentScores | None:
        return self.read_if_intact("parent.json", ParentScores)

    def write_parent_scores(self, scores: ParentScores) -> None:
        files.write_json(self.path / "parent.json", scores.model_dump())

    def review_scores(self) -> ParentScores | None:
        return self.read_if_intact("review.json", ParentScores)

    def write_review_scores(self, scores: ParentScores) -> None:
        files.write_json(self.path / "review.json", scores.model_dump())

    def test_scores(self) -> dict[str, HeldOutScores]:
        """Returns the stored test scores, by stage, of the weights that are still the best."""
        stored = self.read_if_intact(self.test_file.name, dict[str, HeldOutScores], "stages") or {}
        best = {name: result.best_epoch for name, result in self.results().items()}
        return {name: each for name, each in stored.items() if each.epoch == best.get(name, -1)}

    def add_test_scores(self, stage: str, scores: HeldOutScores) -> None:
        stages = {name: each.model_dump() for name, each in self.test_scores().items()}
        files.write_json(self.test_file, {"stages": stages | {stage: scores.model_dump()}})

    def results(self) -> dict[str, StageResult]:
        """Returns the stages that have best weights, in order."""
        if not self.results_file.exists():
            return {}
        return read_as(self.results_file, dict[str, StageResult], key="stages")

    def write_results(self, stages: dict[str, StageResult]) -> None:
        validated = {name: each.model_dump() for name, each in stages.items() if each.best_scores}
        files.write_json(self.results_file, {"stages": validated})

    def captioning_stages(self) -> list[str]:
        """Returns those of the stages with best weights that can caption, in order."""
        return [name for name, result in self.results().items() if result.can_caption]

    def trained_stage(self, name: str | None) -> str:
        """Returns `name` if that stage has weights. The default is the best stage.

        A run that ends in a stage that cannot caption is there to be built on, so it gives that.
        """
        results = self.results()
        if not results:
            if not self.results_file.exists() and any(self.path.glob("weights/*.safetensors")):
                raise InputError(
                    f"{self.results_file} is missing, and no whole checkpoint is left to rebuild "
                    "it from. Restore it from a copy."
                )
            raise InputError(f"{self.path} has no weights yet. Let fit finish its first epoch.")
        if name is None:
            last = list(results)[-1]
            return default_stage(results, self.metadata()) if results[last].can_caption else last
        if name not in results:
            raise InputError(f"{self.path} has no trained stage '{name}'. {suggest(name, results)}")
        return name

    def captioning_stage(self, name: str | None) -> str:
        """Returns `name` if that stage can caption. The default is the best stage that can."""
        able = self.captioning_stages()
        if able and not name:
            return default_stage(self.results(), self.metadata())
        stage = self.trained_stage(name or None)
        if stage not in able:
            remedy = f"Choose {' or '.join(able)}." if able else "Train the stages that follow it."
            raise InputError(
                f"{self.path}: the stage '{stage}' only prepares HSG's student, and cannot "
                f"caption. {remedy}"
            )
        return stage

    def weights_file(self, stage: str) -> Path:
        return self.path / "weights" / f"{stage}.safetensors"

    def teacher_file(self, stage: str) -> Path:
        """Returns the weights of the last teacher up to `stage`, which may not have begun."""
        teacher = self.inherited_teacher
        for name, result in self.results().items():
            if result.role == "teacher":
                teacher = self.weights_file(name)
            if name == stage:
                break
        return teacher

    def write_epoch(
        self,
        stage: str,
        epoch: int,
        captions: EpochCaptions,
        scores: ImageScores,
        previews: list[Preview],
    ) -> None:
        """Stores an epoch's caption and score for each validation image, and its previews."""
        name = _epoch_name(stage, epoch)
        self._write_compressed(name, captions.model_dump())
        files.write_json(self.path / f"scores/{name}.json", scores.model_dump())
        stored = {"stage": stage, "epoch": epoch, "images": previews}
        files.write_json(self.path / f"previews/{name}.json", stored)

    def epoch_captions(self, stage: str, epoch: int) -> EpochCaptions | None:
        return self.read_if_intact(f"validation/{_epoch_name(stage, epoch)}.json.gz", EpochCaptions)

    def image_scores(self, stage: str, epoch: int) -> ImageScores:
        return read_as(self.path / f"scores/{_epoch_name(stage, epoch)}.json", ImageScores)

    def previews(self, stage: str, epoch: int) -> list[Preview]:
        name = f"previews/{_epoch_name(stage, epoch)}.json"
        return self.read_if_intact(name, list[Preview], key="images") or []

    def previewed_epochs(self, stage: str) -> list[int]:
        """Returns the epochs of a stage that have previews, in order."""
        names = (path.stem.rpartition("-") for path in self.path.glob("previews/*.json"))
        return sorted(int(epoch) for name, _, epoch in names if name == stage and epoch.isdecimal())

    def write_validation_photos(self, photos: list[ValidationPhoto]) -> None:
        """Stores the validation photos' paths and references, which every epoch shares."""
        self._write_compressed("photos", {"images": photos})

    def validation_photos(self) -> list[ValidationPhoto]:
        """Returns every validation photo, or none if the run has stored only previews."""
        name = "validation/photos.json.gz"
        return self.read_if_intact(name, list[ValidationPhoto], key="images") or []

    def read_if_intact(self, name: str, kind: type[Contents], key: str = "") -> Contents | None:
        """Reads a JSON file of the folder as `read_as` does, unless it is missing or damaged."""
        with suppress(InputError):
            return read_as(self.path / name, kind, key)
        return None

    def own_records(self, path: str) -> str:
        """Returns the run's own copy of the stored records at `path`, and other paths as such."""
        own = self.path.joinpath(*Path(path).parts[-3:])
        is_own = own.is_relative_to(self.records) and own.is_file()
        return str(files.absolute(own)) if is_own else path

    def _holds_other_files(self) -> bool:
        paths = (path for path in self.path.iterdir() if not path.name.startswith("."))
        # A run that was killed as it began may have only its lock and its records.
        return any(path != self.records or not self.lock_file.exists() for path in paths)

    def _write_compressed(self, name: str, value: dict[str, Any]) -> None:
        with files.atomic(self.path / f"validation/{name}.json.gz") as scratch:
            scratch.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))


def _model_settings(config: Config) -> dict[str, Any]:
    """Returns, by dotted key, the settings that cannot change once a model is trained."""
    # These act only in training or in decoding. Presets are compared by their weights instead.
    free = {"preset", "max_length", "prompt", "dropout", "feature_scale"}
    decoder = config.decoder.model_dump(mode="json", exclude=free)
    settings = {f"decoder.{key}": value for key, value in decoder.items()}
    if not config.unused_encoder_keys:
        encoder = config.encoder.model_dump(mode="json", include={"image_size", "grid", "layers"})
        settings |= {f"encoder.{key}": value for key, value in encoder.items()}
    return settings


def _epoch_name(stage: str, epoch: int) -> str:
    return f"{stage}-{epoch:04}"


def default_stage(results: Mapping[str, StageResult], metadata: RunMetadata | None) -> str:
    """Returns the stage that commands use if none is named. At least one stage must caption."""
    return last_stage_if_older(results, metadata) or best_stage(results)


def read_records(run: RunFolder) -> Iterator[dict[str, Any]]:
    """Yields the records of `metrics.jsonl`, skipping any line that is not yet whole JSON."""
    with suppress(FileNotFoundError), run.metrics_file.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)
