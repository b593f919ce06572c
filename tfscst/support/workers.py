"""The processes that train one run together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class WorkerGroup:
    """Lets workers exchange values: what JSON can hold, or a dictionary of NumPy arrays.

    Every worker must call the methods in the same order, because each call waits for all of them.
    This base class is a group of one process.
    """

    index = 0
    size = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def gather(self, value: Any) -> list[Any]:
        """Returns each worker's value, the chief's first."""
        return [value]

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Replaces the error of a broken connection with its cause on the other worker."""
        yield

    def check(self) -> None:
        """Raises the error with which another worker has left, if one has."""

    def barrier(self) -> None:
        """Waits until every worker has called this."""
        self.gather(None)

    def from_chief(self, work: Callable[[], _Value]) -> _Value:
        """Calls `work` on the chief alone, and returns its result on every worker."""
        return self.gather(work() if self.is_chief else None)[0]

    def share(self, count: int) -> range:
        """Returns this worker's part of `range(count)`."""
        return range(count * self.index // self.size, count * (self.index + 1) // self.size)

    def spread(self, count: int, work: Callable[[range], _Value]) -> list[_Value]:
        """Calls `work` on each worker's share of `range(count)`. Returns all results, in order."""
        own = self.share(count)
        return [result for result in self.gather(work(own) if own else None) if result is not None]


ALONE = WorkerGroup()
