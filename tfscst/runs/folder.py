"""A run's folder: all that the trainer, the other commands and any viewer share."""

import gzip
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from tfscst.config.loading import dump_config, load_config
from tfscst.config.paths import with_paths
from tfscst.config.settings import Config
from tfscst.runs.captions import EpochCaptions, Preview, ValidationPhoto
from tfscst.runs.json_files import Model, check_format, read_as
from tfscst.runs.model_settings import model_settings
from tfscst.runs.older_formats.settings import with_released_rules
from tfscst.runs.packed import MANIFEST, check_whole, hub_folder
from tfscst.runs.split import SplitChoices
from tfscst.runs.state import StageResult, best_stage
from tfscst.support import files
from tfscst.support.errors import InputError, suggest
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.importing import is_import_path
from tfscst.text.style import CaptionStyle
from tfscst.text.vocabulary import Vocabulary

FORMAT_VERSION = 3
_METADATA, _RESULTS = "run.json", "results.json"
_OWN_FILES = {_METADATA, _RESULTS, "config.yaml", "vocabulary.json", "teacher.safetensors"}
_OWN_FILES |= {"summary.safetensors", "parent.json", "split.json", "photos.safetensors", MANIFEST}
_OWN_FILES |= {"metrics.jsonl", "status.json", "log.txt", ".lock", ".stop", ".launch.json"}
_OWN_FOLDERS = {"weights", "checkpoints", "scores", "previews", "validation", "tensorboard"}
_OWN_FOLDERS |= {"records"}


class RunMetadata(BaseModel):
    """What the weights depend on beyond the config."""

    format: int = FORMAT_VERSION
    demo: bool
    dataset: dict[str, str]
    """A hash of the photos' names and captions, by split."""
    encoder_weights: str
    """A hash of the encoder's weights."""
    feature_size: int
    regions: int | None
    """The number of cells in the grid. Ready-made features have none."""
    photo_suffixes: dict[str, int] = {}
    """The number of training photos with each file extension, in lower case."""
    tokenizer: str = "ptb"
    """What validation scores are computed on, as their signature names it."""
    tokenizer_version: int = 1
    base_model: str | None = None
    """A hash of the pretrained captioner that the stored adapters belong to, if there is one."""
    words: str | None = None
    """A hash of the vocabulary's words, in order. Formats 1 and 2 have none."""
    settings: dict[str, Any] = {}
    """The settings without which the weights write nonsense, by dotted key."""


class ImageScores(BaseModel):
    """The CIDEr of each validation image after an epoch, which paired comparisons need."""

    images: str
    """A hash of those images' names and references, in order."""
    CIDEr: list[float]


class ParentScores(BaseModel):
    """CIDEr on the validation photos of the run that this one was fine-tuned from."""

    parent: str
    images: int
    before: float
    after: float
    stage: str
    epoch: int | None


class _Results(BaseModel):
    stages: dict[str, StageResult]


class _Split(BaseModel):
    datasets: list[SplitChoices]


class _Previews(BaseModel):
    images: list[Preview]


class _Photos(BaseModel):
    images: list[ValidationPhoto]


class _Words(BaseModel):
    words: list[str]
    spellings: dict[str, str] = {}
    capitalized: bool = False
    ending: str = ""


class RunFolder:
    """The paths of one run, and typed access to its files. docs/runs.md lists them."""

    def __init__(self, path: str | Path) -> None:
        self.path = files.user_path(path)
        self.metadata_file = self.path / _METADATA
        self.results_file = self.path / _RESULTS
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
        self._parent_file = self.path / "parent.json"
        self._split_file = self.path / "split.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Returns a run or a packed model that exists, in a format that this version knows."""
        run = cls(path)
        if str(path).startswith(HUB_PREFIX):
            if not (folder := hub_folder(str(path))):
                raise InputError(f"{path} is not a packed model: it has no {MANIFEST}.")
            run = cls(folder)
        if run.is_packed:
            check_whole(run.path)
        if not run.exists():
            raise InputError(
                f"{path} is not a run: it has no {_METADATA}. Give a folder made by fit."
            )
        run.metadata()
        return run

    def exists(self) -> bool:
        return self.metadata_file.is_file()

    @property
    def is_packed(self) -> bool:
        """Whether this is a packed model, which has only what captioning and `init_from` need."""
        return (self.path / MANIFEST).is_file()

    def owns(self, path: Path) -> bool:
        """Returns whether a path under the folder is one that `fit` writes, or may yet write."""
        return path.relative_to(self.path).parts[0].lower() in _OWN_FILES | _OWN_FOLDERS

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
        files.write_json(self.metadata_file, _sealed(metadata, config, words).model_dump())
        files.write_json(
            self.vocabulary_file, {"words": words, "spellings": spellings, **style._asdict()}
        )
        files.write_json(self._split_file, _Split(datasets=split).model_dump())
        self.write_config(config)

    def mark_current_format(self, config: Config) -> None:
        """Records, before an older run is trained further or packed, that it has today's files."""
        if (metadata := self.metadata()).format < FORMAT_VERSION:
            sealed = _sealed(metadata, config, self.words())
            files.write_json(self.metadata_file, sealed.model_dump() | {"format": FORMAT_VERSION})

    def metadata(self) -> RunMetadata:
        """Returns the contents of `run.json`, unless a newer tfscst wrote them."""
        check_format(self.metadata_file, FORMAT_VERSION, f"{self.path} has run format")
        return read_as(self.metadata_file, RunMetadata)

    def config(self) -> Config:
        config = with_released_rules(load_config(self.config_file))
        if not self.is_packed:
            return with_paths(config, self.own_records)
        # Its paths are names alone. Its base model may lie inside it, but its data never does.
        config = with_paths(config, lambda name: str(files.absolute(self.path / name)))
        data = config.data.model_copy(update={"path": config.data.path if config.is_demo else None})
        return config.model_copy(update={"data": data, "more_data": [], "cache_dir": None})

    def checked_config(self) -> Config:
        """Returns the config, unless it was edited so that it no longer describes the weights."""
        config = self.config()
        found = model_settings(config)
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
        return read_as(self._split_file, _Split).datasets if self._split_file.exists() else None

    def vocabulary(self) -> Vocabulary:
        """Returns the decoder's words. A pretrained captioner has subwords, so it has none."""
        return Vocabulary(self.words(), self.spellings())

    def words(self) -> list[str]:
        words = read_as(self.vocabulary_file, _Words).words
        if self.metadata().words not in (None, files.json_digest(words)):
            raise InputError(
                f"{self.vocabulary_file} is damaged: its words, or their order, are not those that "
                "the weights were trained with. Restore it from a copy."
            )
        return words

    def spellings(self) -> dict[str, str]:
        return read_as(self.vocabulary_file, _Words).spellings

    def style(self) -> CaptionStyle:
        stored = read_as(self.vocabulary_file, _Words)
        return CaptionStyle(stored.capitalized, stored.ending)

    def parent_scores(self) -> ParentScores | None:
        with suppress(InputError):
            return read_as(self._parent_file, ParentScores)
        return None

    def write_parent_scores(self, scores: ParentScores) -> None:
        files.write_json(self._parent_file, scores.model_dump())

    def results(self) -> dict[str, StageResult]:
        """Returns the stages that have best weights, in order."""
        if not self.results_file.exists():
            return {}
        return read_as(self.results_file, _Results).stages

    def write_results(self, stages: dict[str, StageResult]) -> None:
        validated = {name: result for name, result in stages.items() if result.best_scores}
        files.write_json(self.results_file, _Results(stages=validated).model_dump())

    def trained_stage(self, name: str | None) -> str:
        """Returns `name` if that stage has weights. The default is the best stage.

        A run that ends in a stage that cannot caption is there to be built on, so it gives that.
        """
        if not (stages := list(results := self.results())):
            if not self.results_file.exists() and any(self.path.glob("weights/*.safetensors")):
                raise InputError(
                    f"{self.results_file} is missing, and no whole checkpoint is left to rebuild "
                    "it from. Restore it from a copy."
                )
            raise InputError(f"{self.path} has no weights yet. Let fit finish its first epoch.")
        if name is not None and name not in stages:
            raise InputError(f"{self.path} has no trained stage '{name}'. {suggest(name, stages)}")
        return name or (self._best_stage() if results[stages[-1]].can_caption else stages[-1])

    def captioning_stage(self, name: str | None) -> str:
        """Returns `name` if that stage can caption. The default is the best stage that can."""
        able = [stage for stage, result in self.results().items() if result.can_caption]
        stage = self.trained_stage(name or (self._best_stage() if able else None))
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

    def write_previews(self, stage: str, epoch: int, images: list[Preview]) -> None:
        previews = {"stage": stage, "epoch": epoch, "images": images}
        files.write_json(self._epoch_file("previews", stage, epoch), previews)

    def previews(self, stage: str, epoch: int) -> list[Preview]:
        with suppress(InputError):
            return read_as(self._epoch_file("previews", stage, epoch), _Previews).images
        return []

    def previewed_epochs(self, stage: str) -> list[int]:
        """Returns the epochs of a stage that have previews, in order."""
        names = (path.stem.rpartition("-") for path in self.path.glob("previews/*.json"))
        return sorted(int(epoch) for name, _, epoch in names if name == stage and epoch.isdecimal())

    def write_validation_photos(self, photos: list[ValidationPhoto]) -> None:
        self._write_compressed("photos", {"images": photos})

    def validation_photos(self) -> list[ValidationPhoto]:
        """Returns every validation photo, or none if the run has stored only previews."""
        stored = self._read_compressed("photos", _Photos)
        return stored.images if stored else []

    def write_epoch_captions(self, stage: str, epoch: int, captions: EpochCaptions) -> None:
        self._write_compressed(f"{stage}-{epoch:04}", captions.model_dump())

    def epoch_captions(self, stage: str, epoch: int) -> EpochCaptions | None:
        return self._read_compressed(f"{stage}-{epoch:04}", EpochCaptions)

    def write_image_scores(self, stage: str, epoch: int, scores: ImageScores) -> None:
        files.write_json(self._epoch_file("scores", stage, epoch), scores.model_dump())

    def image_scores(self, stage: str, epoch: int) -> ImageScores:
        return read_as(self._epoch_file("scores", stage, epoch), ImageScores)

    def read(self, name: str, model: type[Model]) -> Model:
        """Returns one of the folder's JSON files, or raises `InputError` if it is no `model`."""
        return read_as(self.path / name, model)

    def _best_stage(self) -> str:
        return default_stage(self.results(), self.metadata())

    def own_records(self, path: str) -> str:
        """Returns the run's own copy of the stored records at `path`, and other paths as such."""
        own = self.path.joinpath(*Path(path).parts[-3:])
        return (
            str(files.absolute(own)) if own.is_relative_to(self.records) and own.is_file() else path
        )

    def _epoch_file(self, folder: str, stage: str, epoch: int) -> Path:
        return self.path / folder / f"{stage}-{epoch:04}.json"

    def _holds_other_files(self) -> bool:
        paths = (path for path in self.path.iterdir() if not path.name.startswith("."))
        # A run that was killed as it began may have only its lock and its records.
        return any(path != self.records or not self.lock_file.exists() for path in paths)

    def _write_compressed(self, name: str, value: dict[str, Any]) -> None:
        with files.atomic(self.path / f"validation/{name}.json.gz") as scratch:
            scratch.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))

    def _read_compressed(self, name: str, model: type[Model]) -> Model | None:
        with suppress(OSError, EOFError, ValueError, zlib.error):
            compressed = (self.path / f"validation/{name}.json.gz").read_bytes()
            return model.model_validate(json.loads(gzip.decompress(compressed)))
        return None


def default_stage(results: Mapping[str, StageResult], metadata: RunMetadata | None) -> str:
    """Returns the stage that commands use if none is named. At least one stage must caption."""
    if metadata and metadata.format < 3:  # such runs go on captioning as they did
        return [name for name, result in results.items() if result.can_caption][-1]
    return best_stage(results)


def _sealed(metadata: RunMetadata, config: Config, words: Sequence[str]) -> RunMetadata:
    """Adds what reveals a later edit to the vocabulary, or to the settings of the model."""
    seal = {"words": files.json_digest(list(words)), "settings": model_settings(config)}
    return metadata.model_copy(update=seal)
