"""The events that long jobs emit as they progress, and the class that delivers them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Event = TypeVar("_Event")


class TaskAdvanced(NamedTuple):
    """A task, such as extracting features or training an epoch, has done more of its units."""

    task: str
    done: int
    total: int
    seconds_left: float | None
    """An estimate, or None until there is one."""


class EpochStarted(NamedTuple):
    """Training has begun, or resumed, an epoch of a stage. Epochs are counted from 1."""

    stage: str
    epoch: int


class StepFinished(NamedTuple):
    """A training step has updated the weights. The counts and the estimate are for its epoch."""

    done: int
    total: int
    seconds_left: float | None


class Events:
    """Calls the handlers that have subscribed to an event's type, in the emitting thread.

    An exception that a handler raises reaches the emitter, so a handler can stop the job.
    """

    def __init__(self) -> None:
        self._handlers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)

    def subscribe(self, kind: type[_Event], handler: Callable[[_Event], None]) -> None:
        self._handlers[kind].append(handler)

    def emit(self, event: object) -> None:
        for handler in self._handlers[type(event)]:
            handler(event)
