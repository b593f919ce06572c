"""The processes that train one run together. This base class is a process on its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class WorkerGroup:
    """Every worker must call these methods in the same order, since each waits for all.

    What they exchange is what JSON can hold, or a dictionary of NumPy arrays.
    """

    index, size = 0, 1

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

    def meet(self) -> None:
        self.gather(None)

    def from_chief(self, work: Callable[[], _Value]) -> _Value:
        """Only the chief does the work, and everyone gets its result."""
        return self.gather(work() if self.is_chief else None)[0]

    def share(self, count: int) -> range:
        """Returns this worker's part of `range(count)`."""
        return range(count * self.index // self.size, count * (self.index + 1) // self.size)

    def spread(self, count: int, work: Callable[[range], _Value]) -> list[_Value]:
        """Has each worker do its share, and returns the results of those that had one, in order."""
        own = self.share(count)
        return [it for it in self.gather(work(own) if own else None) if it is not None]


ALONE = WorkerGroup()
