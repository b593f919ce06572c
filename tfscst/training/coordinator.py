"""What `fit` does with a run's folder, and with the other workers, around the training itself."""

from contextlib import AbstractContextManager, nullcontext

from tfscst.config.cluster import Cluster
from tfscst.config.preflight import check_needs
from tfscst.config.settings import Config
from tfscst.data.advice import warn_of_too_few_captions
from tfscst.data.examples import Dataset
from tfscst.data.kept_records import with_own_records
from tfscst.data.run_datasets import check_same_data, training_data
from tfscst.runs.checkpoints import Checkpoint, latest_checkpoint
from tfscst.runs.folder import RunFolder
from tfscst.runs.repair import repair
from tfscst.runs.resuming import (
    Changes,
    check_resume,
    describe_changes,
    find_origin,
    resume_command,
)
from tfscst.runs.status import last_state, reporting
from tfscst.support.backend import load_tensorflow
from tfscst.support.errors import RewardError
from tfscst.support.importing import import_callable
from tfscst.support.signals import interruptible
from tfscst.support.terminal import log, muted
from tfscst.support.workers import ALONE, WorkerGroup


def fit_as_chief(run: RunFolder, config: Config, dataset: Dataset, cluster: Cluster | None) -> bool:
    """Locks the run and trains what is left of it. Returns whether there was anything."""
    # The workers join first, so that the others hear of a refusal.
    with _workers(cluster) as workers, run.locked(), interruptible():
        checkpoint, changes = _resume_point(run, config, dataset)
        left = checkpoint.state.stages_left(config) if checkpoint else config.order
        if checkpoint and not left:
            _leave_finished(run, checkpoint, changes)
            workers.gather(None)  # in place of a plan
            return False
        if checkpoint:
            checkpoint.publish(run)
        else:
            warn_of_too_few_captions(config, dataset)
        start = checkpoint or find_origin(config)
        if (with_records := with_own_records(config, run)) != config:
            config = with_records
            with muted():  # so that the run's files name its own copies of the photos
                dataset = training_data(config, dataset.choices)
        try:
            load_tensorflow()  # before users' code can import it in another way
            from tfscst.training.launch import train_run

            check_needs(config, left, import_callable)
            train_run(run, config.pinned(), dataset, start, changes, workers)
        except KeyboardInterrupt:
            if run.exists():
                log.info(f"Stopped. To resume: {resume_command(run)}")
            raise
        except RewardError:
            log.info(f"Stopped with a checkpoint. To resume: {resume_command(run)}")
            raise
    return True


def fit_as_worker(config: Config, dataset: Dataset, cluster: Cluster) -> None:
    """Trains alongside the chief, which alone reads and writes the run."""
    with _workers(cluster) as workers, interruptible():
        from tfscst.training.launch import assist_chief

        try:
            assist_chief(config, dataset, workers)
        except KeyboardInterrupt:
            log.info("Stopped. To resume, start the same commands again.")
            raise


def _workers(cluster: Cluster | None) -> AbstractContextManager[WorkerGroup]:
    if cluster is None:
        return nullcontext(ALONE)
    load_tensorflow()
    from tfscst.training.cluster import joined

    return joined(cluster)


def _resume_point(
    run: RunFolder, config: Config, dataset: Dataset
) -> tuple[Checkpoint | None, Changes]:
    """Returns the run's checkpoint, and how `config` differs from it. With none, anything goes."""
    if run.exists() and (checkpoint := latest_checkpoint(RunFolder.open(run.path))):
        changes = check_resume(run, checkpoint.state, config)
        check_same_data(run, dataset)
        repair(run, checkpoint)
        return checkpoint, changes
    return None, {}


def _leave_finished(run: RunFolder, checkpoint: Checkpoint, changes: Changes) -> None:
    log.info(f"{run.path} is finished, and is left as it is.")
    if changes:
        log.warning(f"These have no effect: {describe_changes(changes, changes)}.")
    if last_state(run) != "done":  # it was killed after its last checkpoint
        with reporting(run):
            checkpoint.publish(run)
