"""Runs `tfscst` commands in other processes, so that the app never waits for them."""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple


class Outcome(NamedTuple):
    """The result of a command: its standard output, and its error if it failed."""

    output: str
    error: str | None
    """The reason why the command failed, or None if it succeeded."""


async def run_command(
    arguments: Sequence[str], on_message: Callable[[str], object] = lambda _: None
) -> Outcome:
    """Runs `tfscst` with `arguments`, passing each line of its standard error to `on_message`.

    Cancelling the coroutine terminates the process.
    """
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
    output, last_message = asyncio.ensure_future(process.stdout.read()), ""
    try:
        async for line in process.stderr:
            if message := line.decode(errors="replace").strip():
                on_message(last_message := message)
        status, text = await process.wait(), (await output).decode(errors="replace")
    finally:
        output.cancel()
        with suppress(ProcessLookupError):
            process.terminate()
    error = (
        last_message.removeprefix("Error: ")
        if status > 0 and last_message
        else f"It ended with status {status}."
    )
    return Outcome(text, error if status else None)
