"""A captioner's life cycle. Settings and data are checked before TensorFlow is imported."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tfscst.backend import load_tensorflow
from tfscst.config.loading import load_config, with_absolute_paths
from tfscst.config.settings import Config, DataSettings, cache_folder
from tfscst.data.examples import Dataset
from tfscst.data.loading import load_dataset, require_photos, warn_of_skipped
from tfscst.data.photos import list_photos
from tfscst.evaluation.metrics import Scorer
from tfscst.runs.checkpoints import Checkpoint, latest_checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.resuming import (
    Changes,
    check_resume,
    describe_changes,
    find_origin,
    new_run_folder,
    resume_command,
)
from tfscst.runs.status import last_state, reporting
from tfscst.support.errors import InputError
from tfscst.support.signals import interruptible
from tfscst.support.terminal import log

if TYPE_CHECKING:
    from tfscst.inference.trained import TrainedModel

_WIDEST_BEAM = 1000
StrPath = str | Path


class CaptionEstimator:
    """Trains, evaluates and uses one run.

    Args:
        config: a YAML file, or the name of a shipped config such as `att2all`.
        run_dir: the run's folder. By default `fit` makes a new one under `runs/`.
        overrides: values by dotted key, as `--set` gives them.

    Example:
        >>> estimator = CaptionEstimator("att2all", "runs/birds").fit("data/birds")
        >>> estimator.predict(["robin.jpg"])[0]["caption"]
    """

    def __init__(
        self,
        config: StrPath,
        run_dir: StrPath | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self._source, self._overrides = config, dict(overrides or {})
        self._run = None if run_dir is None else RunFolder(run_dir)
        self._loaded: tuple[object, TrainedModel] | None = None

    @classmethod
    def load(cls, run_dir: StrPath) -> Self:
        """Opens a run, finished or not."""
        return cls(RunFolder.open(run_dir).config_file, run_dir)

    @property
    def run_dir(self) -> Path | None:
        return self._run.path if self._run else None

    def fit(self, data: StrPath | None = None, *, images: StrPath | None = None) -> Self:
        """Trains all the stages, or what is left of them. With no data, it runs the demo."""
        config = self._config(data, images)
        dataset = _training_data(config)
        run = self._run = self._run or new_run_folder(Path(self._source).stem, config)
        with run.locked(), interruptible():
            checkpoint, changes = _resume_point(run, config, dataset)
            if checkpoint and not checkpoint.state.stages_left(config):
                log.info(f"{run.path} is finished, and is left as it is.")
                if changes:
                    log.warning(f"These have no effect: {describe_changes(changes, changes)}.")
                if last_state(run) != "done":  # it was killed after its last checkpoint
                    with reporting(run):
                        checkpoint.publish(run)
                return self
            if checkpoint:
                checkpoint.publish(run)
            start = checkpoint or find_origin(config)
            try:
                load_tensorflow()
                from tfscst.training.launch import train_run

                train_run(run, config, dataset, start, changes)
            except KeyboardInterrupt:
                if run.exists():
                    log.info(f"Stopped. To resume: {resume_command(run)}")
                raise
        return self

    def extract_features(
        self, data: StrPath | None = None, *, images: StrPath | None = None
    ) -> dict[str, int]:
        """Fills the feature cache ahead of `fit`. Returns the usable photos of each split."""
        config = self._config(data, images)
        dataset = _training_data(config)
        load_tensorflow()
        from tfscst.features.encoder import Encoder
        from tfscst.features.extraction import cached_features

        encoder, cache = Encoder(config.encoder), cache_folder(config.cache_dir)
        return {
            split: len(cached_features(dataset.split(split), encoder, cache, split)[0])
            for split in ("train", "val")
        }

    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        images: StrPath | None = None,
        split: str = "val",
        beam: int = 1,
        stage: str | None = None,
    ) -> dict[str, Any]:
        """Returns pycocoevalcap's scores, with `images`, `split`, `stage` and `beam`.

        Args:
            data: the default is the run's own dataset.
            split: a split's name, or `all`. Other data that names no splits is scored whole.
            stage: whose best weights to use. The default is the last that can caption.
        """
        run, stage = self._trained(stage, beam)
        dataset = _evaluation_data(run, data, images)
        if not (dataset.has_own_splits or dataset.holds_out_validation):
            log.info(f"{dataset.source} names no splits, so all of it is scored.")
            split = "all"
        require_photos(dataset, [split])
        examples = dataset.split(split)
        warn_of_skipped(dataset.skipped)
        examples, captions = self._model(run, stage, beam).caption_examples(examples, split)
        scorer = Scorer([example.captions for example in examples])
        scores = scorer.scores([caption.text for caption in captions], with_meteor=True)
        return {**scores, "images": len(examples), "split": split, "stage": stage, "beam": beam}

    def predict(
        self, photos: StrPath | Iterable[StrPath], *, beam: int = 1, stage: str | None = None
    ) -> list[dict[str, Any]]:
        """Captions photos and folders of photos, in COCO's results format.

        Each result has `image_id` (the photo's name), `caption`, `log_probability` and `image`
        (its path). Photos that cannot be read are named in a warning and left out.
        """
        run, stage = self._trained(stage, beam)
        names = list_photos([photos] if isinstance(photos, str | Path) else photos)
        if not names:
            return []
        captions = self._model(run, stage, beam).caption_photos(list(names))
        return [
            {
                "image_id": names[photo],
                "caption": text,
                "log_probability": score,
                "image": str(photo),
            }
            for photo, (text, score) in captions.items()
        ]

    def _config(self, data: StrPath | None, images: StrPath | None) -> Config:
        given = {"data.path": data, "data.images": images}
        overrides = self._overrides | {key: it for key, it in given.items() if it is not None}
        config = with_absolute_paths(load_config(self._source, overrides))
        if config.is_demo and config.data.images:
            raise InputError("--images names photos, but no captions were given. Add --data PATH.")
        return config

    def _trained(self, stage: str | None, beam: int) -> tuple[RunFolder, str]:
        if not 1 <= beam <= _WIDEST_BEAM:
            raise InputError(f"The beam is {beam}. Choose a width from 1 to {_WIDEST_BEAM}.")
        if self._run is None:
            raise InputError("There is no run yet. Call fit, or CaptionEstimator.load(run_dir).")
        run = RunFolder.open(self._run.path)
        stage = run.captioning_stage(stage)
        if run.about().demo:
            log.info(f"{run.path} is a demo run: it knows generated scenes of shapes only.")
        return run, stage

    def _model(self, run: RunFolder, stage: str, beam: int) -> "TrainedModel":
        """Keeps the last model, so that only the first of many calls loads and compiles."""
        load_tensorflow()
        from tfscst.inference.trained import TrainedModel

        key = (stage, run.results()[stage].best_epoch, beam)
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = key, TrainedModel(run, stage, beam)
        return self._loaded[1]


def _training_data(config: Config) -> Dataset:
    if config.is_demo:
        log.info(
            "No dataset was given (--data PATH), so this is the demo: generated scenes and "
            "captions, and a model that configs/demo.yaml scales down."
        )
    dataset = load_dataset(config.data, config.cache_dir)
    require_photos(dataset, ["train", "val"])
    dataset.split("train")
    if "val" not in dataset.split_sizes():
        raise InputError(f"{dataset.source}: training needs at least two captioned photos.")
    for note in dataset.notes:
        log.info(note)
    warn_of_skipped(dataset.skipped)
    return dataset


def _evaluation_data(run: RunFolder, data: StrPath | None, images: StrPath | None) -> Dataset:
    config = run.config()
    settings = config.data if data is None else DataSettings(path=str(data))
    if images is not None:
        settings = settings.model_copy(update={"images": str(images)})
    dataset = load_dataset(settings, config.cache_dir)
    if dataset.digests() != run.about().dataset:
        if data is None:
            log.warning(
                f"{dataset.source} has changed since training, so its splits may hold other photos."
            )
        elif str(dataset.source) != config.data.path:
            dataset.return_held_out()  # only the run's own data has a part held out from training
    return dataset


def _resume_point(
    run: RunFolder, config: Config, dataset: Dataset
) -> tuple[Checkpoint | None, Changes]:
    """A run without a checkpoint has trained nothing, so it takes any settings."""
    if run.exists() and (checkpoint := latest_checkpoint(RunFolder.open(run.path))):
        changes = check_resume(run, checkpoint.state, config)
        _check_same_data(run, dataset)
        return checkpoint, changes
    return None, {}


def _check_same_data(run: RunFolder, dataset: Dataset) -> None:
    trained_on = run.about().dataset
    if differing := [split for split, it in dataset.digests().items() if it != trained_on[split]]:
        raise InputError(
            f"{run.path} was trained on other data: the {' and '.join(differing)} photos or "
            f"captions of {dataset.source} differ. Choose another --run-dir; to start from this "
            f"run's weights, add --set init_from={run.path}"
        )
