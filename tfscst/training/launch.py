"""Sets a run up: devices, encoder, vocabulary, features and the first weights."""

import errno
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import tensorflow as tf

from tfscst.config.preflight import check_needs
from tfscst.config.settings import Config
from tfscst.data.examples import Dataset
from tfscst.data.run_datasets import training_data
from tfscst.features.source import Source
from tfscst.inference.leakage import record_training_photos
from tfscst.inference.trained import check_base_model, check_source, open_base_model
from tfscst.models.model import open_source
from tfscst.models.smolvlm.model import PretrainedModel
from tfscst.runs.arrays import is_intact, read_arrays, write_arrays
from tfscst.runs.checkpoints import Checkpoint
from tfscst.runs.folder import RunFolder, RunMetadata
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.older_formats.settings import with_rules_of
from tfscst.runs.plan import Origin, Plan
from tfscst.runs.resuming import Changes, check_same_as_chief
from tfscst.runs.stage_refs import StageRef
from tfscst.runs.state import TrainingState
from tfscst.runs.status import reporting
from tfscst.runs.summary import TrainingSummary
from tfscst.runs.writer import DiscardingWriter, RunWriter
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError, TrainingError, is_out_of_memory, some
from tfscst.support.events import Events, TaskAdvanced
from tfscst.support.files import json_digest
from tfscst.support.garbage import without_garbage_collection
from tfscst.support.importing import import_callable
from tfscst.support.terminal import log
from tfscst.support.workers import WorkerGroup
from tfscst.text import treebank
from tfscst.text.metrics.meteor import Meteor
from tfscst.text.style import CaptionStyle
from tfscst.text.vocabulary import Vocabulary
from tfscst.text.word_counts import WordCounts
from tfscst.training.context import RunContext
from tfscst.training.corpus import Corpus
from tfscst.training.sizing import check_memory_of_stages
from tfscst.training.strategy import choose_strategy
from tfscst.training.trainer import Trainer

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def train_run(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    start: Checkpoint | StageRef | None,
    changes: Changes,
    workers: WorkerGroup,
) -> None:
    """Trains what is left of the run, as the chief. The caller holds the run's lock.

    Args:
        start: the run's own checkpoint, another run's weights, or nothing.
        changes: how `config` differs from the one that the checkpoint was trained with.
    """
    strategy, devices = choose_strategy(config, workers)
    with _explaining_failures(workers):
        base = _checked_base_model(run, config, dataset, start, workers)
        source = open_source(config)
        plan = _plan(run, config, dataset, base, source, start)
    with reporting(run) as status, _explaining_failures(workers):
        log.info(f"{'Resuming' if plan.checkpoint else 'Training'} {run.path} on {devices}.")
        status.follow(events := _events(workers), config)
        workers.gather(plan.model_dump_json())
        corpus = _load_corpus(plan, config, dataset, base, source, workers, events)
        del source
        if isinstance(start, StageRef):
            log.info(f"Starting from the best {start.stage} weights of {start.run.path}.")

        # Only now are the new settings known to work, and allowed to replace the run's.
        run.mark_current_format(config)
        run.write_config(config)
        record_training_photos(run, config, dataset, resumes=bool(plan.checkpoint))
        if plan.checkpoint and is_intact(run.summary_file):  # by which its epochs were calibrated
            corpus.summary = TrainingSummary.read(run.summary_file)
        else:
            corpus.summary.write(run.summary_file)
        state = plan.state
        with closing(MetricsLog(run, state.metrics_bytes)) as metrics, closing(Meteor()) as meteor:
            writer = RunWriter(run, state, metrics)
            moved = {"devices": (state.devices, devices)} if state.devices != devices else {}
            _record(changes | moved, state, writer)
            state.devices = devices
            Trainer(RunContext(plan, corpus, strategy, workers, writer, meteor, events)).train()


def assist_chief(config: Config, dataset: Dataset, workers: WorkerGroup) -> None:
    """Trains as one of the other workers, which need no access to the run's folder."""
    with _explaining_failures(workers), closing(Meteor()) as meteor:
        if not (plan_json := workers.gather(None)[0]):
            log.info("The chief's run is finished.")
            return
        plan = Plan.model_validate_json(plan_json)
        given, config = config, with_rules_of(plan.state.config, config)
        check_same_as_chief(plan.state.config, config)
        if config.data != given.data or dataset.choices != plan.split:
            dataset = training_data(config, plan.split, plan.metadata.dataset)
        check_needs(config, plan.state.stages_left(config), import_callable)
        strategy, devices = choose_strategy(config, workers)
        log.info(f"Training on {devices}. The chief writes {plan.run}.")
        events = _events(workers)
        base = open_base_model(config)
        corpus = _load_corpus(plan, config, dataset, base, open_source(config), workers, events)
        writer = DiscardingWriter()
        Trainer(RunContext(plan, corpus, strategy, workers, writer, meteor, events)).train()


def _events(workers: WorkerGroup) -> Events:
    """Returns the run's events, at each of which this worker stops if another one has left."""
    events = Events()
    events.subscribe(TaskAdvanced, lambda _: workers.check())
    return events


def _checked_base_model(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    start: Checkpoint | StageRef | None,
    workers: WorkerGroup,
) -> PretrainedModel | None:
    """Returns any pretrained captioner, if stored adapters fit it and its steps fit in memory."""
    if not (base := open_base_model(config)):
        return None
    if start:
        trained = start.run if isinstance(start, StageRef) else run
        check_base_model(trained.path, trained.metadata(), base)
    if not tf.config.list_logical_devices("GPU"):  # which reports its own lack of memory
        stages = start.state.stages_left(config) if isinstance(start, Checkpoint) else config.order
        check_memory_of_stages(base, config, stages, dataset, workers.size)
    return base


def _plan(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    base: PretrainedModel | None,
    source: Source,
    start: Checkpoint | StageRef | None,
) -> Plan:
    """Returns where training starts. For a new run, it first writes the run's files."""
    state, checkpoint, origin = TrainingState(config=config), None, None
    if isinstance(start, Checkpoint):
        check_source(run.path, run.metadata(), source)
        state, checkpoint = start.state.model_copy(update={"config": config}), start.folder
    else:
        _initialize(run, config, dataset, base, source, start)
    if isinstance(start, StageRef):
        # The run's own copy of a teacher, since the other run may train on.
        is_teacher = start.role == "teacher"
        weights = run.inherited_teacher if is_teacher else start.run.weights_file(start.stage)
        origin = Origin(weights=weights, role=start.role)
    metadata, words = run.metadata(), run.words()
    return Plan(
        run=run.path,
        metadata=metadata,
        words=words,
        split=dataset.choices,
        state=state,
        checkpoint=checkpoint,
        origin=origin,
    )


def _load_corpus(
    plan: Plan,
    config: Config,
    dataset: Dataset,
    base: PretrainedModel | None,
    source: Source,
    workers: WorkerGroup,
    events: Events,
) -> Corpus:
    _check_agreement(workers, "pretrained weights", lambda: base and base.digest)
    _check_agreement(workers, "encoder weights", lambda: source.weights_digest)
    _check_agreement(workers, "photos or captions", dataset.digests)
    cache = cache_folder(config.cache_dir)
    vocabulary = Vocabulary(plan.words)
    tokenizer = base.tokenizer if base else vocabulary
    corpus = Corpus.load(
        dataset, vocabulary, tokenizer, source, cache, workers, events, plan.metadata
    )
    _check_agreement(
        workers, "readable photos", lambda: [example.photo.name for example in corpus.examples]
    )
    _describe(corpus, len(plan.words), config)
    return corpus


def _check_agreement(workers: WorkerGroup, what: str, own: Callable[[], object]) -> None:
    """Refuses to go on unless `own` returns the same on every worker."""
    if workers.size == 1:
        return
    of_chief, *others = workers.gather(json_digest(own()))
    if differing := [index for index, digest in enumerate(others, start=1) if digest != of_chief]:
        raise InputError(
            f"Worker {differing[0]} has other {what} than the chief. Give all of them the same."
        )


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


def _record(changes: Changes, state: TrainingState, writer: RunWriter) -> None:
    if changes and (stage := state.stage):
        for key, (old, new) in changes.items():
            log.info(f"{key} changes from {old} to {new}.")
        writer.record("change", stage, state.stages[stage].epochs, settings=changes)


@without_garbage_collection()
def _initialize(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    base: PretrainedModel | None,
    source: Source,
    origin: StageRef | None,
) -> None:
    """Writes a new run's metadata, config and vocabulary, which extends that of `origin`."""
    training = dataset.split("train")
    counts = WordCounts(example.captions for example in training)
    words: list[str] = []  # a pretrained captioner brings its own tokens
    if not base:
        words += Vocabulary.from_counts(counts.words, config.data.min_word_count).words
    teacher = None
    if origin:
        check_source(origin.run.path, origin.run.metadata(), source)
        known = set(inherited := origin.run.words())
        if new := [word for word in words if word not in known]:
            log.info(f"The vocabulary of {origin.run.path} grows by {some(new)}.")
            if origin.role != "plain" and config.stages[config.order[0]].objective != "teacher":
                log.warning("Its teacher has not learned these words, so it guides them poorly.")
        words = inherited + new
        if origin.role != "plain":
            teacher = read_arrays(origin.run.teacher_file(origin.stage))
    metadata = RunMetadata(
        demo=config.is_demo,
        dataset=dataset.digests(),
        encoder_weights=source.weights_digest,
        feature_size=source.size,
        regions=source.locations,
        photo_suffixes=Counter(example.photo.suffix.lower() for example in training),
        tokenizer=treebank.tokenizer_name(example.captions for example in dataset.split("val")),
        tokenizer_version=treebank.VERSION,
        base_model=base.digest if base else None,
    )
    inherited_spellings = origin.run.spellings() if origin else {}
    style = CaptionStyle.of(caption for example in training for caption in example.captions)
    spellings = inherited_spellings | counts.usual_spellings(words)
    run.initialize(metadata, config, words, spellings, style, dataset.choices)
    if teacher:  # a copy, so that this run resumes after the other is deleted
        write_arrays(run.inherited_teacher, teacher)


def _describe(corpus: Corpus, words: int, config: Config) -> None:
    lengths, limit = corpus.training.targets.lengths - 1, config.decoder.max_length
    log.info(
        f"{len(corpus.training):,} training photos with {len(lengths):,} captions, "
        f"{len(corpus.validation):,} validation photos{f', {words:,} words' * bool(words)}."
    )
    if long := int((lengths > limit).sum()):
        unit = "words" if words else "tokens"
        log.info(f"{long:,} captions have over {limit} {unit} (decoder.max_length): XE cuts them.")
