"""Turns the launch form's fields into a checked config, and the command that trains it."""

import json
import shlex
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tfscst.config.loading import data_overrides, load_config, parse_overrides
from tfscst.config.preflight import check_needs
from tfscst.config.settings import Config
from tfscst.data.readers.base import READING_OPTIONS
from tfscst.runs.outputs import check_writable
from tfscst.runs.resuming import find_origin
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.importing import check_importable

USUAL = {"epochs": "Epochs", "batch_size": "Batch size", "learning_rate": "Learning rate"}
"""The settings of each stage that have a field of their own."""


@dataclass
class Form:
    """The text of the launch form's fields, and the folder `runs` in which the run will be made."""

    runs: Path
    config: str
    data: str = ""
    images: str = ""
    name: str = ""
    usual: dict[str, str] = field(default_factory=dict)
    """The values of the settings that have their own fields, by dotted key."""
    others: str = ""
    """Any other settings, as `key=value` pairs that are quoted as in a shell."""

    @property
    def run_dir(self) -> Path:
        """The run's folder. Without a name, it is the first free one of the form `att2all-1`."""
        if self.name:
            return self.runs / self.name
        stem = Path(self.config).stem + "-demo" * (not self.data)
        paths = (self.runs / f"{stem}-{number}" for number in count(1))
        return next(path for path in paths if not path.exists())

    def arguments(self) -> list[str]:
        """Returns the command-line arguments of `fit`."""
        arguments = [self.config]
        for option, path in (("--data", self.data), ("--images", self.images)):
            arguments += [option, str(user_path(path))] if path else []
        arguments += ["--run-dir", str(self.run_dir)]
        for assignment in self._assignments():
            arguments += ["--set", assignment]
        return arguments

    def command(self) -> str:
        """Returns the whole `tfscst fit` command, quoted for a shell."""
        return shlex.join(["tfscst", "fit", *self.arguments()])

    def resolve(self) -> Config:
        """Returns the config that the form describes, or raises `InputError` as `fit` would."""
        if not self.config:
            raise InputError("Choose a config: a shipped one's name, or a YAML file.")
        if self.images and not self.data:
            raise InputError("Photos need captions. Choose a dataset, or clear the photos' folder.")
        paths = data_overrides(path=self.data or None, images=self.images or None)
        config = load_config(self.config, parse_overrides(self._assignments()) | paths)
        find_origin(config)
        check_needs(config, config.order, check_importable)
        if self.name and (self.name != Path(self.name).name or self.name.startswith(".")):
            raise InputError("The name is that of one folder: no slash, and no dot at its start.")
        if self.run_dir.exists():
            raise InputError(f"{self.run_dir} exists. Choose another name, or resume that run.")
        check_writable(self.run_dir, "The run's folder")
        return config

    def _assignments(self) -> list[str]:
        try:
            others = shlex.split(self.others)
        except ValueError as error:
            raise InputError(f"Other settings: {str(error).lower()}.") from None
        return [f"{key}={value}" for key, value in self.usual.items() if value] + others


def data_arguments(config: Config) -> list[str] | None:
    """Returns the `tfscst` arguments that check the config's dataset, or None for the demo."""
    if config.is_demo:
        return None
    options = {"images": config.data.images, "features": config.data.features}
    flags = [f"--{name}={path}" for name, path in options.items() if path]
    reading_options = config.data.model_dump(include={*READING_OPTIONS}, exclude_none=True)
    flags += [
        f"--set=data.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in reading_options.items()
    ]
    return ["data", "--json", *flags, "--", str(config.data.path)]
