"""Runs `tfscst` commands in other processes, so that the app never waits for them."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple


class Outcome(NamedTuple):
    output: str
    error: str | None
    """Why it failed, if it did."""


async def run_command(
    arguments: Sequence[str], on_message: Callable[[str], object] = lambda _: None
) -> Outcome:
    """Cancelling this ends the process. `on_message` gets each line of progress or warning."""
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "tfscst",
        *arguments,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        limit=2**24,
    )
    assert process.stdout and process.stderr
    output, last = asyncio.ensure_future(process.stdout.read()), ""
    try:
        async for line in process.stderr:
            if message := line.decode(errors="replace").strip():
                on_message(last := message)
        status, text = await process.wait(), (await output).decode(errors="replace")
    finally:
        output.cancel()
        with suppress(ProcessLookupError):
            process.terminate()
    error = (
        last.removeprefix("Error: ") if status > 0 and last else f"It ended with status {status}."
    )
    return Outcome(text, error if status else None)
