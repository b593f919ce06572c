"""Captions photos with one `tfscst caption` process, which keeps its model loaded."""

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from tfscst.support.errors import InputError
from tfscst_tui.model.commands import Command, OnMessage
from tfscst_tui.model.fields import as_options
from tfscst_tui.model.run import Run


class Candidate(BaseModel):
    text: str = ""
    log_probability: float = 0
    confidence: float | None = None


class Answer(Candidate):
    """A line of `caption --json`. docs/commands.md describes its keys."""

    caption: str = ""
    unfamiliar: bool = False
    top: list[Candidate] = []
    attention_weights: list[list[float]] = []
    error: str | None = None


class Model(NamedTuple):
    """The command that loads a model, and the epoch whose weights that then reads."""

    arguments: list[str]
    epoch: int | None

    @classmethod
    def of(cls, run: Run, stage: str, options: Mapping[str, str]) -> "Model":
        """Returns the stage's kept weights, with these options of `caption`."""
        fixed = ["caption", run.argument, "-", "--json", "--attention-weights"]
        return cls(fixed + as_options({**options, "stage": stage}), run.results[stage].best_epoch)


class Captioner:
    """Keeps one model loaded. Asking for another model replaces the process.

    Args:
        on_warning: is told of options that have no effect.
    """

    def __init__(self, on_warning: OnMessage) -> None:
        self._on_warning = on_warning
        self._model: Model | None = None
        self._command: Command | None = None
        self._lock = asyncio.Lock()
        self._owes_an_answer = False

    def has_loaded(self, model: Model) -> bool:
        return model == self._model

    async def warm_up(self, model: Model) -> None:
        """Starts loading a model, and does not wait for it."""
        async with self._lock:
            await self._command_for(model)

    async def caption(self, model: Model, photo: Path) -> Answer:
        """Returns a photo's caption, or raises `InputError` if the model cannot be used."""
        line = os.fsencode(photo.absolute())
        if b"\n" in line:
            return Answer(error="its name has a line break")
        async with self._lock:
            command = await self._command_for(model)
            if self._owes_an_answer:  # a cancelled caller left its answer unread
                await self._next_answer(command)
            command.input.write(line + b"\n")
            self._owes_an_answer = True
            return await self._next_answer(command)

    async def close(self) -> None:
        command = self._command
        self._model = None
        self._command = None
        self._owes_an_answer = False
        if command:
            await command.end()

    async def _command_for(self, model: Model) -> Command:
        if not (self._command and self.has_loaded(model)):
            await self.close()
            self._command = await Command.start(model.arguments, self._relay)
            self._model = model
        return self._command

    def _relay(self, message: str) -> None:
        if message.startswith("Warning: --"):  # a warning about a photo is in its answer too
            self._on_warning(message)

    async def _next_answer(self, command: Command) -> Answer:
        async for line in command.output:
            if line.startswith(b'{"image_id"'):  # a user's decoder may print too
                self._owes_an_answer = False
                return Answer.model_validate(json.loads(line))
        try:
            await command.wait()
        finally:
            await self.close()
        raise InputError("The captioning process ended without an answer.")
