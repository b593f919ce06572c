"""How much more memory this process may take. Past that, Linux kills it without a message."""

from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_within_reach() -> int:
    """Returns the bytes that this process holds or could still get, within a container's limit."""
    system = psutil.virtual_memory().available + psutil.swap_memory().free
    limits = [psutil.Process().memory_info().rss + system]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
