"""Runs `tfscst` commands in other processes, so that the app never waits for them."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from tfscst.support.errors import InputError

_LONGEST_LINE = 2**24
_ERROR = "Error: "

OnMessage = Callable[[str], object]


class Command:
    """A running `tfscst` command, whose notes and warnings are passed to `on_message`."""

    def __init__(self, process: Process, on_message: OnMessage) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self.input = process.stdin
        self.output = process.stdout
        self._last_message = asyncio.create_task(_relay(process.stderr, on_message))

    @classmethod
    async def start(cls, arguments: Sequence[str], on_message: OnMessage) -> Self:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tfscst", *arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            limit=_LONGEST_LINE,
        )
        return cls(process, on_message)

    async def wait(self) -> None:
        """Waits for the command to end, and raises `InputError` with the reason if it failed."""
        message = await asyncio.shield(self._last_message)
        status = await self._process.wait()
        if status > 0 and message:
            raise InputError(message.removeprefix(_ERROR))
        if status:
            raise InputError(f"It ended with status {status}.")

    async def end(self) -> None:
        """Ends the command, unless it has ended. It sends no more messages."""
        self._last_message.cancel()
        self.input.close()
        with suppress(ProcessLookupError):
            self._process.kill()  # commands write atomically, and TensorFlow is slow to exit
        await self._process.wait()


async def run_command(
    arguments: Sequence[str],
    on_message: OnMessage = lambda _: None,
    on_output: OnMessage = lambda _: None,
) -> str:
    """Returns a command's standard output, or raises `InputError`. Cancelling ends the command.

    Args:
        on_output: is given the output so far, whenever there is more.
    """
    command = await Command.start(arguments, on_message)
    output = b""
    try:
        while more := await command.output.read(_LONGEST_LINE):
            output += more
            on_output(output.decode(errors="replace"))
        await command.wait()
    finally:
        await command.end()
    return output.decode(errors="replace")


async def _relay(stream: asyncio.StreamReader, on_message: OnMessage) -> str:
    """Passes on each line that is not an error, and returns the last line."""
    last = ""
    async for line in stream:
        message = line.decode(errors="replace").strip()
        if message:
            last = message
            if not message.startswith(_ERROR):
                on_message(message)
    return last
