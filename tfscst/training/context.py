"""What all stages of one run share while it trains."""

from dataclasses import dataclass

import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.runs.plan import Plan
from tfscst.runs.state import TrainingState
from tfscst.runs.writer import RunWriter
from tfscst.support.events import Events
from tfscst.support.workers import WorkerGroup
from tfscst.text.metrics.meteor import Meteor
from tfscst.training.corpus import Corpus


@dataclass(frozen=True)
class RunContext:
    """One worker's view of a run. On workers other than the chief, the writer keeps nothing."""

    plan: Plan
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
