"""Turns the fields of the form for new runs into checked configs, and commands that train them."""

import json
import shlex
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tfscst.config.loading import data_overrides, parse_overrides
from tfscst.config.preflight import check_needs
from tfscst.config.settings import Config
from tfscst.data.readers.base import READING_OPTIONS
from tfscst.runs.outputs import check_writable
from tfscst.runs.resuming import find_origin
from tfscst.runs.starting import starting_configs
from tfscst.support.errors import InputError
from tfscst.support.files import user_path
from tfscst.support.importing import check_importable
from tfscst_tui.model.configs import Template
from tfscst_tui.model.sweep import Variant, expand


class NewRun(NamedTuple):
    """A run that passed the checks, and the arguments with which `fit` trains it."""

    path: Path
    config: Config
    arguments: list[str]


@dataclass
class Form:
    """The text of the form's fields, and the folder `runs` in which the runs will be made."""

    runs: Path
    config: str
    data: str = ""
    images: str = ""
    name: str = ""
    usual: dict[str, str] = field(default_factory=dict)
    """The values of the settings that have their own fields, by dotted key."""
    others: str = ""
    """Any other settings, as `key=value` pairs that are quoted as in a shell."""
    template: Template | None = None
    """The run that `config` belongs to, if there is one."""
    keeps_old_data: bool = False
    """Whether `data` joins the template's data, and does not replace it."""

    def defaults(self) -> Config:
        """Returns the first run's config, without the settings that have their own fields."""
        return self._load(expand(self._other_assignments())[0].assignments)

    def new_runs(self) -> list[NewRun]:
        """Returns a run for each combination of values, or raises `InputError` as `fit` would."""
        if self.name and (self.name != Path(self.name).name or self.name.startswith(".")):
            raise InputError("The name is that of one folder: no slash, and no dot at its start.")
        usual = [f"{key}={value}" for key, value in self.usual.items() if value]
        variants = expand(usual + self._other_assignments())
        name = self.name or self.free_name()
        return [self._checked(self.runs / f"{name}{each.suffix}", each) for each in variants]

    def free_name(self) -> str:
        """Returns the first name such as `small-1` that no run has, alone or with a suffix."""
        stem = Path(self.config).stem + ("" if self.data else "-demo")
        template = self.template
        if template:
            kind = "tuned" if template.fine_tunes else "copy"
            stem = f"{template.run.path.absolute().name}-{'reviewed' if template.review else kind}"
        taken = [f"{path.name}-" for path in self.runs.glob("*")]
        names = (f"{stem}-{number}" for number in count(1))
        return next(name for name in names if not any(t.startswith(f"{name}-") for t in taken))

    def _checked(self, path: Path, variant: Variant) -> NewRun:
        config = self._load(variant.assignments)
        find_origin(config)
        check_needs(config, config.order, check_importable)
        if path.exists():
            raise InputError(f"{path} exists. Choose another name, or resume that run.")
        check_writable(path, "The run's folder")
        arguments = [self.config]
        for option, given in zip(("--data", "--images"), self._data_options(), strict=True):
            if given:
                arguments += [option, given]
        arguments += ["--run-dir", str(path)]
        for assignment in self._template_assignments() + variant.assignments:
            arguments += ["--set", assignment]
        return NewRun(path, config, arguments)

    def _load(self, assignments: list[str]) -> Config:
        if self.images and not self.data:
            raise InputError("Photos need captions. Choose a dataset, or clear the photos' folder.")
        path, images = self._data_options()
        overrides = parse_overrides(self._template_assignments() + assignments)
        paths = data_overrides(path=path or None, images=images or None)
        return starting_configs(self.config, overrides | paths)[0]

    def _paths(self) -> list[str]:
        return [path and str(user_path(path)) for path in (self.data, self.images)]

    def _data_options(self) -> list[str]:
        """Returns the values of `--data` and `--images`, which are empty if not given."""
        return ["", ""] if self.keeps_old_data else self._paths()

    def _template_assignments(self) -> list[str]:
        template = self.template
        if not template:
            return []
        if not self.data:
            return template.assignments
        if self.keeps_old_data:
            return template.assignments + template.adding_data(*self._paths())
        return template.assignments + template.dropping_data()

    def _other_assignments(self) -> list[str]:
        try:
            return shlex.split(self.others)
        except ValueError as error:
            raise InputError(f"Other settings: {str(error).lower()}.") from None


def data_arguments(config: Config) -> list[str]:
    """Returns the `tfscst` arguments that check the config's last dataset, or [] for the demo."""
    if config.is_demo and not config.more_data:
        return []
    data = [config.data, *config.more_data][-1]
    options = {"images": data.images, "features": config.data.features}
    flags = [f"--{name}={path}" for name, path in options.items() if path]
    reading_options = data.model_dump(include={*READING_OPTIONS}, exclude_none=True)
    flags += [
        f"--set=data.{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in reading_options.items()
    ]
    return ["data", "--json", *flags, "--", str(data.path)]
