"""A captioner's life cycle. Settings and data are checked before TensorFlow is imported."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self, get_args

from tfscst.config.cluster import find_cluster
from tfscst.config.loading import AUTO
from tfscst.config.settings import Config, with_absolute_paths
from tfscst.config.values import WIDEST_BEAM, CaptioningPrecision
from tfscst.data.examples import Dataset
from tfscst.data.photo_listing import list_photos
from tfscst.data.records import GivenData, GivenPaths, data_settings
from tfscst.data.run_datasets import GivenDataset
from tfscst.inference.before_and_after import score_against_reviewed_model, score_on_parents_data
from tfscst.inference.captioning import caption_photos
from tfscst.inference.card import model_card
from tfscst.inference.evaluating import evaluate_model
from tfscst.inference.loader import ModelLoader
from tfscst.inference.packing import pack
from tfscst.inference.photo_stream import ArrivingPaths, GivenPhoto
from tfscst.models.registry import open_family
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef, names_pretrained_model, open_to_caption
from tfscst.runs.outputs import check_harmless, check_writable
from tfscst.runs.resuming import new_run_folder
from tfscst.runs.stage_refs import split_stage
from tfscst.runs.starting import starting_configs
from tfscst.support.backend import explaining_memory, load_tensorflow
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.files import absolute, user_path
from tfscst.support.hub import HUB_PREFIX
from tfscst.support.importing import runs_around, trust
from tfscst.support.terminal import log
from tfscst.training.labelling import labeller_to_train
from tfscst.training.resolving import BegunRun, find_unfinished_run, resolve_config, settle_config
from tfscst.training.session import chief_session, worker_session

StrPath = str | Path
StrPaths = StrPath | Iterable[StrPath]
Photos = GivenPhoto | Iterable[GivenPhoto]
Beam = int | Literal["auto"]


class CaptionEstimator:
    """Trains, evaluates and uses one run.

    Args:
        config: a YAML file, or the name of a shipped config such as `att2all`. The default,
            `auto`, chooses a model by a short trial on the data.
        run_dir: the run's folder. By default `fit` resumes an unfinished run of the same
            settings and data under `runs/`, or makes a new one there.
        overrides: values by dotted key, as `--set` gives them.
        trust_code: allows a decoder or reward to be imported from inside a run's folder.

    Example:
        >>> estimator = tfscst.CaptionEstimator("att2all", "runs/birds").fit("data/birds")
        >>> caption = estimator.predict(["robin.jpg"])[0]["caption"]
    """

    def __init__(
        self,
        config: StrPath = AUTO,
        run_dir: StrPath | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        trust_code: bool = False,
    ) -> None:
        self._source = config
        self._overrides = dict(overrides or {})
        self._trusts_code = trust_code
        self._run = None if run_dir is None else RunFolder(run_dir)
        self._loaded_name: str | None = None  # of a model that has no folder of the user's
        self._precision: str | None = None
        self._loader = ModelLoader()

    @classmethod
    def load(
        cls,
        run_dir: StrPath,
        *,
        trust_code: bool = False,
        precision: CaptioningPrecision | None = None,
    ) -> Self:
        """Opens a run, a packed model or a pretrained captioner: a folder, or `hf://OWNER/NAME`.

        The last captions as it was published, until `fit` trains it by the config `pretrained`.

        Args:
            precision: `auto`, `int8` or `float32`, to caption in. The default is the model's own
                `encoder.precision`.
        """
        if precision not in (None, *get_args(CaptioningPrecision)):
            raise InputError(f"The precision is '{precision}'. Choose auto, int8 or float32.")
        if names_pretrained_model(run_dir):
            estimator = cls(
                "pretrained", overrides={"decoder.preset": str(run_dir)}, trust_code=trust_code
            )
            estimator._loaded_name = str(run_dir)
        else:
            path, stage = split_stage(run_dir)
            if stage and RunFolder(path).exists():
                raise InputError(f"{run_dir}: give the run alone here, and add --stage {stage}.")
            if not (path.startswith(HUB_PREFIX) or user_path(path).exists()):
                raise InputError(
                    f"{run_dir} is not a run: there is no such folder. Give a folder made by fit, "
                    "or a pretrained captioner as hf://OWNER/NAME."
                )
            run = RunFolder.open(run_dir)
            estimator = cls(run.config_file, run.path, trust_code=trust_code)
            estimator._loaded_name = path if path.startswith(HUB_PREFIX) else None
        estimator._precision = precision
        return estimator

    @property
    def run_dir(self) -> Path | None:
        """The run's folder. It is None before there is one, and on workers other than the chief."""
        return self._run.path if self._run else None

    def fit(
        self,
        data: GivenData | None = None,
        *,
        images: GivenPaths | None = None,
        features: StrPath | None = None,
        unlabelled: StrPaths = (),
    ) -> Self:
        """Trains all the stages, or what is left of them. With no data, it runs the demo.

        Args:
            data: a path; a list of paths, to mix; an iterable of records, such as a Hugging Face
                dataset; or a mapping from each split's name to such an iterable.
            images: the photos' folder, or one for each of the paths.
            unlabelled: folders of photos without captions, to learn from through a labeller.
                With them, the config `auto` stands for `distill`.
        """
        if self._run and self._run.is_packed:
            raise InputError(
                f"{self._run.path} is a packed model, which is not trained further in place. "
                "Name it as a new run's init_from."
            )
        if folders := _listed(unlabelled):
            self._overrides["unlabelled"] = list(map(str, folders))
        configs = self._configs(data, images, features)
        if self._run:
            check_harmless([self._run.path], "--run-dir")
        if self._trusts_code:
            self._trust_runs_of(configs[0])
        name = Path(self._source).stem
        cluster = find_cluster(configs[0])
        if cluster and configs[0].unlabelled:
            raise InputError("--unlabelled is for one machine. Train without TF_CONFIG.")
        if cluster and cluster.index > 0:
            self._run = None
            session = worker_session(settle_config(configs, None), cluster)
        else:
            run = self._run or find_unfinished_run(configs, name)
            config, dataset = self._resolved(configs, run)
            self._run = run or new_run_folder(name, config)
            self._loaded_name = None
            session = chief_session(self._run, config, dataset, cluster)
        with session as context:
            has_trained = context is not None
            if context:
                from tfscst.training.trainer import Trainer

                Trainer(context).train()
        del context  # which frees the model's memory for the next one
        if self._run:
            with explaining_memory():
                if has_trained:
                    score_on_parents_data(self._run, self._loader)
                score_against_reviewed_model(self._run, self._loader)
        return self

    @explaining_memory()
    def extract_features(
        self, data: GivenData | None = None, *, images: GivenPaths | None = None
    ) -> dict[str, int]:
        """Fills the feature cache ahead of `fit`. Returns the usable photos of each split."""
        config, dataset = self._resolved(self._configs(data, images), self._run)
        load_tensorflow()
        from tfscst.features.extraction import cached_splits, cached_views
        from tfscst.models.model import open_encoder

        encoder = open_encoder(open_family(config))
        cache = cache_folder(config.cache_dir)
        splits = {name: dataset.split(name) for name in ("train", "val")}
        cached = cached_splits(splits, encoder, cache)
        cached_views(cached["train"], encoder, cache)
        return {name: len(usable) for name, (usable, _) in cached.items()}

    @explaining_memory()
    def evaluate(
        self,
        data: StrPath | None = None,
        *,
        images: StrPath | None = None,
        features: StrPath | None = None,
        split: str = "val",
        beam: Beam | None = None,
        stage: str | None = None,
        ensemble: StrPaths = (),
        results: StrPath | None = None,
        overrides: Mapping[str, Any] | None = None,
        report: StrPath | None = None,
        per_image: StrPath | None = None,
        group_by: str | None = None,
        match: bool = False,
        overwrite: bool = False,
        **decoding: Any,
    ) -> dict[str, Any]:
        """Returns pycocoevalcap's scores, with `images`, `split`, `stage`, `beam` and `signature`.

        Args:
            data: the default is the run's own dataset.
            features: that data's ready-made features, if the run was trained on such.
            split: a split's name, or `all`. Other data that names no splits is scored whole.
                Photos that the model was trained on are left out, except of `train` and `all`.
            beam: a width, or `auto` for the best one on the run's validation split.
            stage: whose best weights to use. The default is the stage that scored best.
            ensemble: further runs, each `RUN` or `RUN:STAGE`.
            results: a file to write the captions to, in COCO's results format.
            overrides: `data.*` settings by dotted key, such as the data's columns.
            report: an HTML file to write a page to, with the scores and every photo.
            per_image: a `.csv`, `.jsonl` or `.json` file to write a row for each photo to.
            group_by: a column of the data. It adds `groups`, with the CIDEr of each of its values.
            match: adds `match`, the mean similarity of each photo and its caption.
            overwrite: replaces those files even if they were changed, or tfscst did not write them.
            **decoding: the keys of a config's `decoding` section, whose values are the defaults.
                With sampling, each photo's first sample is scored.
        """
        members = self._members(stage, ensemble)
        options = members[0].config.decoding.overridden({"beam": beam, **decoding})
        given = GivenDataset(
            path=data,
            images=images,
            features=str(absolute(features)) if features else None,
            overrides=overrides or {},
        )
        return evaluate_model(
            members,
            given,
            self._loader,
            options=options,
            split=split,
            group_by=group_by,
            results=results,
            per_image=per_image,
            report=report,
            match=match,
            overwrite=overwrite,
        )

    def predict(
        self,
        photos: Photos,
        *,
        beam: Beam | None = None,
        top: int | None = None,
        stage: str | None = None,
        ensemble: StrPaths = (),
        attention: StrPath | None = None,
        match: bool = False,
        prompt: str | None = None,
        overwrite: bool = False,
        **decoding: Any,
    ) -> list[dict[str, Any]]:
        """Captions photos, in COCO's results format.

        Each result has `image_id` (the photo's name), `caption`, `text`, `log_probability`,
        `mean_log_probability` and `image` (its path). A calibrated run adds `confidence` and
        `unfamiliar`. Photos that cannot be read are named in a warning and left out. A run that was
        trained on ready-made features takes their files.

        Args:
            photos: a photo, or any iterable of them. Each is a path of a file or a folder, a Pillow
                image, an array [height, width, bands], a file's bytes or an open file. One in
                memory has its place in the iterable as `image_id`, and None as `image`.
            beam: a width or `auto`. The default is the run's, and at least `top`.
            top: adds `top`, a list of up to so many captions with their probabilities.
            attention: a folder for a figure of each caption, whose path is added as `attention`.
            match: adds `match`, the similarity of photo and caption. Confidence then uses it too.
            prompt: a pretrained captioner's instruction, in place of its own.
            overwrite: replaces figures even if they were changed, or tfscst did not write them.
            **decoding: the keys of a config's `decoding` section, whose values are the defaults.
                With `sample` above 1, `top` lists the samples.
        """
        decoding["beam"] = beam
        return list(
            self.stream(
                photos,
                top=top,
                stage=stage,
                ensemble=ensemble,
                attention=attention,
                match=match,
                prompt=prompt,
                overwrite=overwrite,
                **decoding,
            )
        )

    def stream(
        self,
        photos: Photos | ArrivingPaths,
        *,
        top: int | None = None,
        stage: str | None = None,
        ensemble: StrPaths = (),
        attention: StrPath | None = None,
        match: bool = False,
        prompt: str | None = None,
        output: StrPath | None = None,
        attention_weights: bool = False,
        sidecars: bool = False,
        skip_captioned: bool = False,
        overwrite: bool = False,
        **decoding: Any,
    ) -> Generator[dict[str, Any], None, None]:
        """Yields what `predict` returns, a few photos at a time. It works only while it is read.

        Args:
            output: a `.csv`, `.jsonl` or `.json` file, which gets each caption before it is
                yielded. The photos that it has already, by this model and options, are skipped.
            attention_weights: adds a key of that name, with each word's weight for every region.
            sidecars: writes `photo.txt` beside each photo that has none.
            skip_captioned: leaves out the photos that have one, or that are in the run's dataset.
            overwrite: leaves `output` with these photos alone, whatever it held.
        """
        if top is not None:
            beam = decoding.get("beam")
            _check_top(top, beam if isinstance(beam, int) and top else WIDEST_BEAM)
        members = self._members(stage, ensemble)
        if prompt is not None:
            members = [member.with_prompt(prompt) for member in members]
        options = members[0].config.decoding.overridden(decoding, top)
        with explaining_memory():
            yield from caption_photos(
                members,
                photos,
                self._loader,
                options=options,
                top=top,
                output=output,
                attention=attention,
                attention_weights=attention_weights,
                match=match,
                sidecars=sidecars,
                skip_captioned=skip_captioned,
                overwrite=overwrite,
            )

    @explaining_memory()
    def export(
        self,
        to: StrPath | None = None,
        *,
        beam: Beam | None = None,
        top: int = 5,
        stage: str | None = None,
        ensemble: StrPaths = (),
        **decoding: Any,
    ) -> Path:
        """Writes a SavedModel for TF Serving, and returns its folder: `to`, and a new version.

        Args:
            to: the default is `saved_models/` and the run's name.
            top: how many captions the `n_best` signature lists.
            **decoding: the keys of a config's `decoding` section, but for those of sampling.
        """
        _check_top(top, WIDEST_BEAM)
        if any(decoding.get(key) for key in ("sample", "temperature", "top_p")):
            raise InputError("An export always searches, so it takes no option of sampling.")
        members = [member.for_export() for member in self._members(stage, ensemble)]
        options = members[0].config.decoding.overridden({"beam": beam, **decoding, "sample": 0})
        base = user_path(to) if to else Path("saved_models", members[0].export_name)
        check_writable(base / "version", "--to")
        settings = self._loader.decoding(members, options)
        model = self._loader.load(members)
        card = model_card(members, absolute(base).name)
        from tfscst.inference.serving.export import export_model

        return export_model(model, members, base, settings, top, card)

    def pack(self, to: StrPath, *, stage: str | None = None, with_base: bool = False) -> Path:
        """Writes one stage, with a model card, as a small, portable folder. Returns that.

        Args:
            with_base: also copies the encoder or base model, for a machine with no network.
        """
        (stored,) = self._stored_members(stage, ())
        return pack(stored, user_path(to), self._loader, with_base)

    def _configs(
        self, data: GivenData | None, images: GivenPaths | None, features: StrPath | None = None
    ) -> list[Config]:
        def cache() -> Path:
            configs = starting_configs(self._source, self._overrides | {"data.path": "."})
            return cache_folder(configs[0].cache_dir)

        overrides = self._overrides | data_settings(data, images, features, cache)
        if self._source == AUTO and overrides.get("unlabelled"):
            self._source = "distill"
        configs = starting_configs(self._source, overrides, self._run)
        configs = list(map(with_absolute_paths, configs))
        if configs[0].is_demo and configs[0].data.images:
            raise InputError("--images names photos, but no captions were given. Add --data PATH.")
        return configs

    def _resolved(self, configs: list[Config], run: RunFolder | None) -> tuple[Config, Dataset]:
        """Returns the config to train, and its dataset. Any labeller is trained first."""
        config = settle_config(configs, run)
        begun = BegunRun.read(run)
        if config.unlabelled and run:
            with run.locked():  # a folder that cannot be used is refused before the long work
                pass
        if config.unlabelled and not (config.labeller or begun):
            list_photos(config.unlabelled)  # and so is a wrong folder of photos
            folder, settings = labeller_to_train(config, run)
            log.info(f"No labeller is named, so {folder} is trained first.")
            CaptionEstimator(AUTO, folder, overrides=settings).fit()
            config = config.model_copy(update={"labeller": str(absolute(folder))})
        return resolve_config(config, begun)

    def _trust_runs_of(self, config: Config) -> None:
        runs = [self.run_dir, *runs_around(Path(self._source))]
        for name in filter(None, (config.init_from, config.labeller)):
            with suppress(InputError):  # which is reported with its key, later
                runs.append(RunFolder.open(split_stage(name)[0]).path)
        for run in filter(None, runs):
            trust(run)

    def _members(self, stage: str | None, ensemble: StrPaths) -> list[ModelRef]:
        """Returns the models to caption with, in the precision that `load` was given."""
        members = self._stored_members(stage, ensemble)
        if self._precision:
            return [member.in_precision(self._precision) for member in members]
        return members

    def _stored_members(self, stage: str | None, ensemble: StrPaths) -> list[ModelRef]:
        name = self._loaded_name or self.run_dir
        if not name:
            raise InputError("There is no run yet. Call fit, or CaptionEstimator.load(run_dir).")
        return open_to_caption([name, *_listed(ensemble)], stage, self._trusts_code)


def _check_top(top: int, widest: int) -> None:
    if not 1 <= top <= widest:
        raise InputError(f"--top is {top}. Choose from 1 to {widest}, the beam's width at most.")


def _listed(paths: StrPaths) -> list[StrPath]:
    return [paths] if isinstance(paths, str | Path) else list(paths)
