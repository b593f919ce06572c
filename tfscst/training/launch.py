"""Sets a run up for the trainer: devices, the model, the run's first files and the features."""

import errno
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import tensorflow as tf
from pydantic import BaseModel

from tfscst.config.preflight import check_needs
from tfscst.config.settings import Config
from tfscst.config.stages import Role
from tfscst.data.examples import Dataset
from tfscst.inference.leakage import record_training_photos
from tfscst.models.family import Family
from tfscst.models.model import Model
from tfscst.models.registry import open_family
from tfscst.runs.arrays import is_intact, read_arrays, write_arrays
from tfscst.runs.checkpoints import Checkpoint
from tfscst.runs.contents import RunMetadata, SplitChoices
from tfscst.runs.folder import RunFolder
from tfscst.runs.resuming import Changes, check_same_as_chief
from tfscst.runs.stage_refs import StageRef
from tfscst.runs.state import TrainingState
from tfscst.runs.status import reporting
from tfscst.runs.summary import TrainingSummary
from tfscst.runs.writer import DiscardingWriter, MetricsLog, RunWriter
from tfscst.support.allocator import without_garbage_collection
from tfscst.support.errors import InputError, TrainingError, is_out_of_memory, short_list
from tfscst.support.files import json_digest
from tfscst.support.importing import import_callable
from tfscst.support.terminal import Events, TaskAdvanced, log
from tfscst.support.workers import WorkerGroup
from tfscst.text import treebank
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.tokenizer import CaptionStyle
from tfscst.text.vocabulary import WordCounts
from tfscst.training.corpus import Corpus
from tfscst.training.resolving import BegunRun, resolve_config
from tfscst.training.rewards.building import check_rewards
from tfscst.training.strategy import choose_strategy

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StoredWeights(BaseModel):
    """A file of weights, and the role of the decoder that they belong to."""

    path: Path
    role: Role


class Plan(BaseModel):
    """Where training starts or resumes, as the chief tells the workers. Only it opens the paths."""

    run: Path
    metadata: RunMetadata
    words: list[str]
    split: list[SplitChoices]
    state: TrainingState
    checkpoint: Path | None = None
    origin: StoredWeights | None = None
    """The weights to start from, if the config has `init_from` and there is no checkpoint yet."""


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """One worker's view of a run. On workers other than the chief, the writer keeps nothing."""

    plan: Plan
    model: Model
    corpus: Corpus
    strategy: tf.distribute.Strategy
    workers: WorkerGroup
    writer: RunWriter
    meteor: Meteor
    events: Events

    @property
    def state(self) -> TrainingState:
        return self.plan.state

    @property
    def config(self) -> Config:
        return self.plan.state.config


@contextmanager
def launched(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    start: Checkpoint | StageRef | None,
    *,
    changes: Changes,
    workers: WorkerGroup,
) -> Iterator[RunContext]:
    """Yields the chief's context, and reports the run's status meanwhile. The run must be locked.

    Args:
        start: the run's own checkpoint, another run's weights, or nothing.
        changes: how `config` differs from the one that the checkpoint was trained with.
    """
    stages = start.state.stages_left(config) if isinstance(start, Checkpoint) else config.order
    _check_stages(config, stages)
    strategy, devices = choose_strategy(config, workers)
    with _explaining_failures(workers):
        family = open_family(config)
        family.check_memory(dataset, stages, workers.size)
        if isinstance(start, Checkpoint):
            model = Model(family, run.words(), run.spellings())
            model.check_fits(run.path, run.metadata())
        else:
            model = _begin_run(run, family, dataset, start)
        plan = _plan(run, model, dataset, start)

    with reporting(run) as status, _explaining_failures(workers):
        log.info(f"{'Resuming' if plan.checkpoint else 'Training'} {run.path} on {devices}.")
        events = _events(workers)
        status.follow(events, config)
        precision = _chosen_precision(model, stages)
        workers.gather(plan.model_dump_json())
        corpus = _load_corpus(model, dataset, plan, workers, events)
        if isinstance(start, StageRef):
            log.info(f"Starting from the best {start.stage} weights of {start.run.path}.")

        # Only now are the new settings known to work, and allowed to replace the run's.
        run.mark_current_format(config)
        run.write_config(config)
        run.record_precision(plan.metadata.precision | precision)
        record_training_photos(run, config, dataset, resumes=bool(plan.checkpoint))
        if plan.checkpoint and is_intact(run.summary_file):  # by which its epochs were calibrated
            corpus.summary = TrainingSummary.read(run.summary_file)
        else:
            corpus.summary.write(run.summary_file)

        state = plan.state
        with closing(MetricsLog(run, state.metrics_bytes)) as metrics, closing(Meteor()) as meteor:
            writer = RunWriter(run, state, metrics)
            if state.devices != devices:
                changes = changes | {"devices": (state.devices, devices)}
                state.devices = devices
            for part, old in plan.metadata.precision.items():
                if precision.get(part, old) != old:
                    changes = changes | {f"precision of {part}": (old, precision[part])}
            if changes and state.stage:
                for key, (old, new) in changes.items():
                    log.info(f"{key} changes from {old} to {new}.")
                epoch = state.stages[state.stage].epochs
                writer.record("change", state.stage, epoch, settings=changes)
            yield RunContext(
                plan=plan,
                model=model,
                corpus=corpus,
                strategy=strategy,
                workers=workers,
                writer=writer,
                meteor=meteor,
                events=events,
            )


@contextmanager
def launched_as_worker(config: Config, workers: WorkerGroup) -> Iterator[RunContext | None]:
    """Yields another worker's context, or None if the chief's run is finished."""
    with _explaining_failures(workers), closing(Meteor()) as meteor:
        plan_json = workers.gather(None)[0]
        if not plan_json:
            log.info("The chief's run is finished.")
            yield None
            return
        plan = Plan.model_validate_json(plan_json)
        begun = BegunRun(plan.state.config, plan.split, plan.metadata.dataset)
        config, dataset = resolve_config(config, begun)
        check_same_as_chief(plan.state.config, config)
        _check_stages(config, plan.state.stages_left(config))
        strategy, devices = choose_strategy(config, workers)
        log.info(f"Training on {devices}. The chief writes {plan.run}.")
        events = _events(workers)
        model = Model(open_family(config), plan.words)
        corpus = _load_corpus(model, dataset, plan, workers, events)
        yield RunContext(
            plan=plan,
            model=model,
            corpus=corpus,
            strategy=strategy,
            workers=workers,
            writer=DiscardingWriter(),
            meteor=meteor,
            events=events,
        )


def _chosen_precision(model: Model, stages: Sequence[str]) -> dict[str, str]:
    """Returns the number type of each part of the work, and tells them unless all are float32."""
    precision = model.precision
    for name in stages:
        precision[f"stage {name}"] = model.family.training_precision(model.config.stages[name])
    if set(precision.values()) != {"float32"}:
        log.info(f"Precision: {', '.join(map(' in '.join, precision.items()))}.")
    return precision


def _check_stages(config: Config, stages: Sequence[str]) -> None:
    check_needs(config, stages, import_callable)
    check_rewards(config, stages)


@without_garbage_collection()
def _begin_run(run: RunFolder, family: Family, dataset: Dataset, origin: StageRef | None) -> Model:
    """Writes a new run's files, and returns its model. Its vocabulary extends `origin`'s."""
    config = family.config
    training = dataset.split("train")
    counts = WordCounts(example.captions for example in training)
    words = family.choose_words(counts.words)
    spellings = {}
    teacher = None
    if origin:
        inherited = origin.run.words()
        known = set(inherited)
        new = [word for word in words if word not in known]
        words = inherited + new
        spellings = origin.run.spellings()
        if origin.role != "plain":
            teacher = read_arrays(origin.run.teacher_file(origin.stage))
        if new:
            log.info(f"The vocabulary of {origin.run.path} grows by {short_list(new)}.")
            if teacher and config.stages[config.order[0]].objective != "teacher":
                log.warning("Its teacher has not learned these words, so it guides them poorly.")
    spellings |= counts.usual_spellings(words)

    model = Model(family, words, spellings)
    if origin:
        model.check_fits(origin.run.path, origin.run.metadata())
    metadata = RunMetadata(
        begun_by=version("tfscst"),
        demo=config.is_demo,
        dataset=dataset.digests(),
        encoder_weights=model.encoder.weights_digest,
        feature_size=model.encoder.size,
        regions=model.encoder.num_regions,
        photo_suffixes=Counter(example.photo.suffix.lower() for example in training),
        model_labelled=sum(example.is_model_labelled for example in training),
        tokenizer=treebank.tokenizer_name(example.captions for example in dataset.split("val")),
        tokenizer_version=treebank.VERSION,
        base_model=family.base_digest,
    )
    peoples = (example for example in training if not example.is_model_labelled)
    style = CaptionStyle.of(caption for example in peoples for caption in example.captions)
    run.initialize(metadata, config, words, spellings, style, dataset.choices)
    if teacher:  # a copy, so that this run resumes after the other is deleted
        write_arrays(run.inherited_teacher, teacher)
    return model


def _plan(
    run: RunFolder, model: Model, dataset: Dataset, start: Checkpoint | StageRef | None
) -> Plan:
    plan = Plan(
        run=run.path,
        metadata=run.metadata(),
        words=list(model.words),
        split=dataset.choices,
        state=TrainingState(config=model.config),
    )
    if isinstance(start, Checkpoint):
        plan.state = start.state.model_copy(update={"config": model.config})
        plan.checkpoint = start.folder
    elif start and start.role == "teacher":  # the run's own copy, since the other may train on
        plan.origin = StoredWeights(path=run.inherited_teacher, role=start.role)
    elif start:
        plan.origin = StoredWeights(path=start.run.weights_file(start.stage), role=start.role)
    return plan


def _load_corpus(
    model: Model, dataset: Dataset, plan: Plan, workers: WorkerGroup, events: Events
) -> Corpus:
    """Fills the feature cache, and checks that all workers have the same model and data."""
    _check_agreement(workers, "pretrained weights", lambda: model.family.base_digest)
    _check_agreement(workers, "encoder weights", lambda: model.encoder.weights_digest)
    _check_agreement(workers, "photos or captions", dataset.digests)
    corpus = Corpus.load(dataset, model, plan.metadata, workers, events)
    model.encoder.unload()
    examples = corpus.training.examples + corpus.validation.examples
    _check_agreement(workers, "readable photos", lambda: [each.photo.name for each in examples])

    lengths = corpus.training.targets.lengths - 1  # without EOS
    vocabulary = f", {len(model.words):,} words" if model.words else ""
    log.info(
        f"{len(corpus.training):,} training photos with {len(lengths):,} captions, "
        f"{len(corpus.validation):,} validation photos{vocabulary}."
    )
    limit = model.config.decoder.max_length
    cut = int((lengths > limit).sum())
    if cut:
        unit = "words" if model.words else "tokens"
        log.info(f"{cut:,} captions have over {limit} {unit} (decoder.max_length): XE cuts them.")
    return corpus


def _check_agreement(workers: WorkerGroup, what: str, own: Callable[[], object]) -> None:
    """Refuses to go on unless `own` returns the same on every worker."""
    if workers.size == 1:
        return
    digests = workers.gather(json_digest(own()))
    for index, digest in enumerate(digests):
        if digest != digests[0]:
            raise InputError(
                f"Worker {index} has other {what} than the chief. Give all of them the same."
            )


def _events(workers: WorkerGroup) -> Events:
    """Returns the run's events, at each of which this worker stops if another one has left."""
    events = Events()
    events.subscribe(TaskAdvanced, lambda _: workers.check())
    return events


@contextmanager
def _explaining_failures(workers: WorkerGroup) -> Iterator[None]:
    """Turns a lost worker, a lack of memory or a full disk into an error with a remedy."""
    try:
        with workers.explaining():
            yield
    except Exception as error:
        if is_out_of_memory(error):
            raise TrainingError(
                "Out of memory. Raise the stage's micro_batches or lower its batch_size, and "
                "resume. Or start again with a smaller model: see encoder.image_size, "
                "encoder.grid, decoder.units or decoder.preset."
            ) from None
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise TrainingError(
                f"{error.filename or 'A file'} cannot be written: {error.strerror}. The last "
                "checkpoint is whole. Make room on that disk, and resume."
            ) from None
        raise
