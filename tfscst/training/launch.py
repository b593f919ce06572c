"""Sets a run up: devices, encoder, vocabulary, features and the first weights."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager

import tensorflow as tf

from tfscst.config.settings import Config, cache_folder
from tfscst.data import tokenizer
from tfscst.data.examples import Dataset
from tfscst.data.references import count_words
from tfscst.data.spellings import usual_spellings
from tfscst.data.vocabulary import Vocabulary
from tfscst.evaluation.meteor import Meteor
from tfscst.features.extraction import open_source
from tfscst.features.source import Source
from tfscst.inference.trained import check_source
from tfscst.runs.checkpoints import Checkpoint, read_arrays, write_arrays
from tfscst.runs.folder import About, RunFolder
from tfscst.runs.members import Member
from tfscst.runs.metrics import MetricsLog
from tfscst.runs.resuming import Changes
from tfscst.runs.state import TrainingState
from tfscst.runs.status import reporting
from tfscst.support.errors import TrainingError, some
from tfscst.support.terminal import log
from tfscst.training.corpus import Corpus
from tfscst.training.stages import Trainer
from tfscst.training.strategy import choose_strategy


def train_run(
    run: RunFolder,
    config: Config,
    dataset: Dataset,
    start: Checkpoint | Member | None,
    changes: Changes,
) -> None:
    """Trains what is left of the run, whose lock the caller holds.

    Args:
        start: the run's own checkpoint, another run's weights, or nothing.
        changes: how `config` differs from the one that the checkpoint was trained with.
    """
    strategy, devices = choose_strategy(config)
    source = open_source(config)
    checkpoint = start if isinstance(start, Checkpoint) else None
    origin = start if isinstance(start, Member) else None
    if checkpoint:
        check_source(run, source)
    else:
        _initialize(run, config, dataset, source, origin)
    state = checkpoint.state if checkpoint else TrainingState(config=config)

    with reporting(run) as status, _explaining_lack_of_memory():
        log.info(f"{'Resuming' if checkpoint else 'Training'} {run.path} on {devices}.")
        vocabulary = Vocabulary(run.words())
        corpus = Corpus.load(dataset, vocabulary, source, cache_folder(config.cache_dir))
        _describe(corpus, config)

        del source
        if origin:
            log.info(f"Starting from the best {origin.stage} weights of {origin.run.path}.")

        # Only now are the new settings known to work, and allowed to replace the run's.
        run.write_config(config)
        state.config = config
        with closing(MetricsLog(run, state.metrics_bytes)) as metrics, closing(Meteor()) as meteor:
            _record(changes, state, metrics)
            trainer = Trainer(run, config, corpus, strategy, state, metrics, status, meteor)
            trainer.train(checkpoint, origin)


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise TrainingError(
            "Out of memory. Lower the stage's batch_size and resume, or start again with a smaller "
            "encoder.image_size, encoder.grid or decoder.units."
        ) from None


def _record(changes: Changes, state: TrainingState, metrics: MetricsLog) -> None:
    if changes and (stage := state.stage):
        for key, (old, new) in changes.items():
            log.info(f"{key} changes from {old} to {new}.")
        metrics.write("change", stage, state.stages[stage].epochs, state.step, settings=changes)


def _initialize(
    run: RunFolder, config: Config, dataset: Dataset, source: Source, origin: Member | None
) -> None:
    training = dataset.split("train")
    counts = count_words(example.captions for example in training)
    words = list(Vocabulary.from_counts(counts, config.data.min_word_count).words)
    teacher = None
    if origin:
        check_source(origin.run, source)
        known = set(inherited := origin.run.words())
        if new := [word for word in words if word not in known]:
            log.warning(
                f"init_from keeps the vocabulary of {origin.run.path}, which lacks {some(new)}. "
                "The model will not write these words."
            )
        words = inherited
        if origin.role != "plain":
            teacher = read_arrays(origin.run.teacher_file(origin.stage))
    about = About(
        demo=config.is_demo,
        dataset=dataset.digests(),
        encoder_weights=source.weights_digest,
        feature_size=source.size,
        regions=source.locations,
        photo_suffixes=Counter(example.photo.suffix.lower() for example in training),
        tokenizer=tokenizer.tokenizer_name(it.captions for it in dataset.split("val")),
        tokenizer_version=tokenizer.VERSION,
    )
    captions = (caption for example in training for caption in example.captions)
    inherited_spellings = origin.run.spellings() if origin else {}
    run.initialize(about, config, words, inherited_spellings | usual_spellings(captions, words))
    if teacher:  # a copy, so that this run resumes after the other is deleted
        write_arrays(run.inherited_teacher, teacher)


def _describe(corpus: Corpus, config: Config) -> None:
    lengths, limit = corpus.references.lengths - 1, config.decoder.max_length
    log.info(
        f"{len(corpus.features):,} training photos with {len(lengths):,} captions, "
        f"{len(corpus.validation):,} validation photos, {len(corpus.vocabulary.words):,} words."
    )
    if long := int((lengths > limit).sum()):
        log.info(f"{long:,} captions have over {limit} words (decoder.max_length): XE cuts them.")
