"""Lets XLA reuse the programs that earlier commands compiled for this kind of processor.

TensorFlow can load and save them, each under a hash of the whole computation. But it knows nothing
of the processor, and trusts every file. So it gets a scratch folder, with links to the programs
that suit this machine and are intact. A kept file's name ends in its checksum.
"""

import atexit
import json
import os
import re
import zlib
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from tfscst.support import files
from tfscst.support.leases import Lease
from tfscst.support.program_folder import library_versions, program_folder

_DIRECTORY_FLAG = "--tf_xla_persistent_cache_directory"
_MOST_BYTES = 100_000_000  # all of which are checked at each start


def keep_compiled_programs() -> None:
    """Has XLA load and save its programs in the cache. Call it before TensorFlow is imported.

    It does nothing if the user's `TF_XLA_FLAGS` already name a folder for them.
    """
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if _DIRECTORY_FLAG in flags or not (root := program_folder("xla")):
        return
    with suppress(OSError):  # such as for a system without /proc
        (kept := root / _machine_key()).mkdir(exist_ok=True)
        kept.touch()
        lease = Lease(root / "running")
        (scratch := lease.scratch).mkdir()
        link_intact_programs(kept, scratch)
        old = set(scratch.iterdir())
        # This holds the lease until the exit, and runs before the lease deletes the folder.
        atexit.register(lambda: keep_new_programs(lease.scratch, kept, old))
        quoted = json.dumps(str(scratch), ensure_ascii=False)
        # A GPU's programs would also depend on its model and driver.
        own = f"{_DIRECTORY_FLAG}={quoted} --tf_xla_persistent_cache_device_types=CPU"
        os.environ["TF_XLA_FLAGS"] = f"{flags} {own}"


def link_intact_programs(kept: Path, scratch: Path) -> None:
    """Links the newest kept programs into `scratch`, and deletes the older and damaged ones."""
    room = _MOST_BYTES
    for path in sorted(kept.iterdir(), key=lambda path: -path.stat().st_mtime):
        room -= path.stat().st_size
        if room >= 0 and path.suffix == _checksum(path):
            with suppress(FileExistsError):  # two commands may each have kept a copy
                (scratch / path.stem).hardlink_to(path)
        else:
            files.remove(path)


def keep_new_programs(scratch: Path, kept: Path, old: Set[Path] = frozenset()) -> None:
    """Moves the programs in `scratch` to `kept`, except the `old` ones."""
    with suppress(OSError):
        for path in set(scratch.glob("*.pb")) - old:
            path.replace(kept / f"{path.name}{_checksum(path)}")


def _checksum(path: Path) -> str:
    return f".{zlib.crc32(path.read_bytes()):08x}"


def _machine_key() -> str:
    """Returns a hash of everything besides the computation that decides its machine code."""
    described = Path("/proc/cpuinfo").read_text()
    processor = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", described, re.M)
    cores = len(os.sched_getaffinity(0))
    return files.json_digest([processor, cores, library_versions(), os.environ.get("XLA_FLAGS")])
