"""A captioner's life cycle. Settings and data are checked before TensorFlow is imported."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tfscst.backend import explaining_memory, load_tensorflow
from tfscst.config.cluster import find_cluster
from tfscst.config.decoding import DecodingSettings
from tfscst.config.loading import data_overrides, load_config, with_absolute_paths
from tfscst.config.rules import with_rules_of
from tfscst.config.settings import Config, cache_folder
from tfscst.config.values import WIDEST_BEAM
from tfscst.coordinator import fit_as_chief, fit_as_worker
from tfscst.data.datasets import require_photos, warn_of_skipped
from tfscst.data.examples import Dataset
from tfscst.data.photos import list_photos
from tfscst.data.run_datasets import evaluation_data, for_tokenizer, input_files, training_data
from tfscst.evaluation.metrics import Scorer
from tfscst.evaluation.results import write_results
from tfscst.evaluation.signature import signature
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef, names_pretrained_model, open_ensemble
from tfscst.runs.outputs import check_harmless, check_writable
from tfscst.runs.resuming import new_run_folder
from tfscst.runs.stage_refs import split_stage
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, user_path
from tfscst.support.importing import check_importable, is_import_path, runs_around, trust
from tfscst.support.terminal import log
from tfscst.text.treebank import tokenizer_name
from tfscst.training.sizing import with_length_limit

if TYPE_CHECKING:
    from tfscst.inference.trained import TrainedModel

StrPath = str | Path
StrPaths = StrPath | Iterable[StrPath]
Beam = int | Literal["auto"]


class CaptionEstimator:
    """Trains, evaluates and uses one run.

    Args:
        config: a YAML file, or the name of a shipped config such as `att2all`.
        run_dir: the run's folder. By default `fit` makes a new one under `runs/`.
        overrides: values by dotted key, as `--set` gives them.
        trust_code: allows a decoder or reward to be imported from inside a run's folder.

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
        trust_code: bool = False,
    ) -> None:
        self._source, self._overrides = config, dict(overrides or {})
        self._trusts_code = trust_code
        self._run = None if run_dir is None else RunFolder(run_dir)
        self._untrained: str | None = None
        self._loaded: tuple[object, TrainedModel] | None = None

    @classmethod
    def load(cls, run_dir: StrPath, *, trust_code: bool = False) -> Self:
        """Opens a run, finished or not, or a pretrained captioner: `hf://OWNER/NAME` or a folder.

        The latter captions as it was published, until `fit` trains it by the config `pretrained`.
        """
        if names_pretrained_model(run_dir):
            estimator = cls("pretrained", overrides={"decoder.preset": str(run_dir)})
            estimator._untrained = str(run_dir)
            return estimator
        path, stage = split_stage(run_dir)
        if stage and RunFolder(path).exists():
            raise InputError(f"{run_dir}: give the run alone here, and add --stage {stage}.")
        if not user_path(path).exists():
            raise InputError(
                f"{run_dir} is not a run: there is no such folder. Give a folder made by fit, or a "
                "pretrained captioner as hf://OWNER/NAME."
            )
        return cls(RunFolder.open(run_dir).config_file, run_dir, trust_code=trust_code)

    @property
    def run_dir(self) -> Path | None:
        """The run's folder. It is None before there is one, and on workers other than the chief."""
        return self._run.path if self._run else None

    def fit(
        self,
        data: StrPath | None = None,
        *,
        images: StrPath | None = None,
        features: StrPath | None = None,
    ) -> Self:
        """Trains all the stages, or what is left of them. With no data, it runs the demo."""
        config = self._config(data, images, features)
        if self._run:
            check_harmless([self._run.path], "--run-dir")
        if self._trusts_code:
            origin = config.init_from and split_stage(config.init_from)[0]
            for run in filter(None, [self.run_dir, origin, *runs_around(Path(self._source))]):
                trust(Path(run))
        cluster, dataset = find_cluster(config), training_data(config)
        config = with_length_limit(_with_found_features(config, dataset), dataset)
        if cluster and cluster.index:
            self._run = None
            fit_as_worker(config, dataset, cluster)
        else:
            self._run = self._run or new_run_folder(Path(self._source).stem, config)
            fit_as_chief(self._run, config, dataset, cluster)
        return self

    @explaining_memory()
    def extract_features(
        self, data: StrPath | None = None, *, images: StrPath | None = None
    ) -> dict[str, int]:
        """Fills the feature cache ahead of `fit`. Returns the usable photos of each split."""
        config = self._config(data, images)
        dataset = training_data(config)
        config = _with_found_features(config, dataset)
        load_tensorflow()
        from tfscst.features.extraction import cached_splits, open_source

        splits = {name: dataset.split(name) for name in ("train", "val")}
        cached = cached_splits(splits, open_source(config), cache_folder(config.cache_dir))
        return {name: len(usable) for name, (usable, _) in cached.items()}

    @explaining_memory()
    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        images: StrPath | None = None,
        features: StrPath | None = None,
        split: str = "val",
        beam: Beam = 1,
        stage: str | None = None,
        ensemble: StrPaths = (),
        results: StrPath | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Returns pycocoevalcap's scores, with `images`, `split`, `stage`, `beam` and `signature`.

        Args:
            data: the default is the run's own dataset.
            features: that data's ready-made features, if the run was trained on such.
            split: a split's name, or `all`. Other data that names no splits is scored whole.
            beam: a width, or `auto` for the best one on the run's validation split.
            stage: whose best weights to use. The default is the last that can caption.
            ensemble: further runs, each `RUN` or `RUN:STAGE`.
            results: a file to write the captions to, in COCO's results format.
            overrides: `data.*` settings by dotted key, such as the data's columns.
        """
        members = self._members(stage, ensemble, beam)
        first = members[0]
        if features and not any(member.config.data.features for member in members):
            raise InputError(f"{first.name} was trained on photos, so it cannot read --features.")
        features = str(absolute(features)) if features else None
        dataset = evaluation_data(first, data, images, features, overrides)
        features = features or dataset.found_features
        if results:
            inputs = [path for member in members for path in input_files(member.config)]
            inputs += input_files(first.config.with_features(features), dataset)
            check_writable(user_path(results), "--results", inputs)
        is_own = dataset.digests() == first.dataset
        if not (dataset.has_own_splits or dataset.holds_out_validation):
            log.info(f"{dataset.source} names no splits, so all of it is scored.")
            split = "all"
        require_photos(dataset, [split])
        examples = for_tokenizer(dataset.split(split), first.metadata)
        warn_of_skipped(dataset.skipped)
        if beam == "auto":
            beam = self._tuned(members, features, dataset) if is_own else self._tuned(members)
        model = self._model(members, features)
        examples, cached = model.features_of(examples, split)
        written = model.caption_features(cached, _decoding(members, beam))
        captions = [caption.text for caption in written]
        if results:
            write_results(results, examples, captions)
        scores = Scorer([example.captions for example in examples]).all_scores(captions)
        about = {"images": len(examples), "split": split, "stage": first.stage, "beam": beam}
        tokenizer = tokenizer_name(example.captions for example in examples)
        signed = signature([member.settings for member in members], beam, tokenizer)
        return {**scores, **about, "signature": signed}

    @explaining_memory()
    def predict(
        self,
        photos: StrPaths,
        *,
        beam: Beam | None = None,
        top: int | None = None,
        stage: str | None = None,
        ensemble: StrPaths = (),
        attention: StrPath | None = None,
    ) -> list[dict[str, Any]]:
        """Captions photos and folders of photos, in COCO's results format.

        Each result has `image_id` (the photo's name), `caption`, `text`, `log_probability`,
        `mean_log_probability` and `image` (its path). Photos that cannot be read are named in a
        warning and left out. A run that was trained on ready-made features takes their files.

        Args:
            beam: a width or `auto`. The default is `top`, or greedy decoding.
            top: adds `top`, a list of up to so many captions with their probabilities.
            attention: a folder for a figure of each caption, whose path is added as `attention`.
        """
        _check_top(
            1 if top is None else top, beam if isinstance(beam, int) and top else WIDEST_BEAM
        )
        beam = (top or 1) if beam is None else beam
        members = self._members(stage, ensemble, beam)
        reads_features = any(member.config.data.features for member in members)
        if attention and reads_features:
            raise InputError("--attention draws on photos, but the run reads ready-made features.")
        if not (names := list_photos(_listed(photos), reads_features)):
            return []
        model = self._model(members)
        if attention and not model.attends:
            raise InputError("--attention needs a decoder that attends to regions. FC does not.")
        beam = max(self._tuned(members), top or 1) if beam == "auto" else beam
        from tfscst.inference.predictions import predictions

        settings, figures = (
            _decoding(members, beam, top or 1),
            user_path(attention) if attention else None,
        )
        return predictions(model, names, settings, bool(top), figures)

    @explaining_memory()
    def export(
        self,
        to: StrPath | None = None,
        *,
        beam: Beam = 1,
        top: int = 5,
        stage: str | None = None,
        ensemble: StrPaths = (),
    ) -> Path:
        """Writes a SavedModel for TF Serving, and returns its folder: `to`, and a new version.

        Args:
            to: the default is `saved_models/` and the run's name.
            top: how many captions the `n_best` signature lists.
        """
        _check_top(top, WIDEST_BEAM)
        members = self._members(stage, ensemble, beam)
        base = user_path(to) if to else Path("saved_models", members[0].export_name)
        check_writable(base / "version", "--to")
        model, beam = self._model(members), self._tuned(members) if beam == "auto" else beam
        from tfscst.serving.export import export_model

        return export_model(model, members, base, _decoding(members, beam), top)

    def _config(
        self, data: StrPath | None, images: StrPath | None, features: StrPath | None = None
    ) -> Config:
        overrides = self._overrides | data_overrides(path=data, images=images, features=features)
        config = with_absolute_paths(load_config(self._source, overrides))
        if config.is_demo and config.data.images:
            raise InputError("--images names photos, but no captions were given. Add --data PATH.")
        if self._run and self._run.exists() and any(self._run.checkpoints.glob("*")):
            with suppress(InputError):  # `config` will replace a damaged config.yaml
                return with_rules_of(self._run.config(), config)
        return config

    def _members(self, stage: str | None, ensemble: StrPaths, beam: Beam) -> list[ModelRef]:
        if beam != "auto" and not (isinstance(beam, int) and 1 <= beam <= WIDEST_BEAM):
            raise InputError(
                f"The beam is {beam}. Choose a width from 1 to {WIDEST_BEAM}, or auto."
            )
        if not (name := self.run_dir or self._untrained):
            raise InputError("There is no run yet. Call fit, or CaptionEstimator.load(run_dir).")
        members = open_ensemble([name, *_listed(ensemble)], stage)
        for member in members:
            if self._trusts_code and member.metadata:
                trust(Path(member.name))
            if is_import_path(kind := member.config.decoder.kind):
                check_importable(kind, "decoder.kind")
        if members[0].is_demo:
            log.info(f"{name} is a demo run: it knows generated scenes of shapes only.")
        return members

    def _model(self, members: list[ModelRef], features: str | None = None) -> "TrainedModel":
        """Returns the loaded model. It is kept, so that only the first of many calls compiles."""
        load_tensorflow()
        from tfscst.inference.trained import TrainedModel

        key = (
            features,
            [(member.name, member.stage, member.result.best_epoch) for member in members],
        )
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = key, TrainedModel(members, features)
        return self._loaded[1]

    def _tuned(
        self, members: list[ModelRef], features: str | None = None, dataset: Dataset | None = None
    ) -> int:
        """Returns the best beam width on the first member's validation split."""
        if not members[0].metadata:
            raise InputError(
                "--beam auto needs a run's validation photos. Give a width, such as 3."
            )
        try:
            dataset = dataset or evaluation_data(members[0], None, None, None)
            require_photos(dataset, ["val"])
        except InputError as error:
            raise InputError(f"--beam auto needs the run's validation photos. {error}") from None
        model = self._model(members, features)
        from tfscst.inference.beam_tuning import tune_beam

        validation = for_tokenizer(dataset.split("val"), members[0].metadata)
        return tune_beam(model, validation, members[0].result.monitor, _decoding(members))


def _decoding(members: list[ModelRef], beam: int = 1, top: int = 1) -> DecodingSettings:
    """Returns the settings of a search by these runs, whose longest length limit applies."""
    max_length = max(member.config.decoder.max_length for member in members)
    return DecodingSettings(max_length, beam, top)


def _with_found_features(config: Config, dataset: Dataset) -> Config:
    """Returns the config with the ready-made features that the dataset has in place of photos."""
    if dataset.found_features and config.decoder.base_model:
        raise InputError(
            f"A pretrained captioner reads photos, but {dataset.source} has only features. Name "
            "the photos' folder with --images DIR, or choose the config `small`."
        )
    return config.with_features(dataset.found_features)


def _check_top(top: int, widest: int) -> None:
    if not 1 <= top <= widest:
        raise InputError(f"--top is {top}. Choose from 1 to {widest}, the beam's width at most.")


def _listed(paths: StrPaths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | Path) else list(paths)
