"""Describes configs, and what a new run can start from: a shipped one, or another run's."""

import json
from itertools import takewhile
from typing import Any, NamedTuple

from tfscst.config.loading import load_config, shipped_folder, shipped_names
from tfscst.config.settings import Config
from tfscst.data.readers.base import READING_OPTIONS
from tfscst.runs.comparing import setting_text
from tfscst.runs.resuming import flatten
from tfscst.support.files import absolute
from tfscst_tui.model.run import Run

DEMO_CONFIG = "att2all"
_LEADING = ("auto", "pretrained", "pretrained_500m", "small")


def shipped_purposes() -> dict[str, str]:
    """Returns what each shipped config is for, which is the first paragraph of its file."""
    purposes = {}
    for name in dict.fromkeys((*_LEADING, *shipped_names())):
        lines = (shipped_folder() / f"{name}.yaml").read_text("utf-8").splitlines()
        purposes[name] = " ".join(line[2:] for line in takewhile(_is_comment, lines))
    return purposes


def _is_comment(line: str) -> bool:
    return line.startswith("# ")


def settings_of(config: Config) -> dict[str, str]:
    """Returns the settings by their dotted keys, without the stages that are not in the order."""
    unused = {name for name in config.stages if name not in config.order}
    settings = flatten(config.model_dump(exclude={"stages": unused}))
    return {key: setting_text(value) for key, value in settings.items()}


class Template(NamedTuple):
    """A run whose settings a new run takes. To fine-tune, it takes its weights too."""

    run: Run
    config: Config
    assignments: list[str]
    """What the new run sets beyond the run's `config.yaml`."""
    fine_tunes: bool
    review: str = ""
    """The file of reviewed captions that the form proposes to add, if it is to add one."""

    @classmethod
    def of(cls, run: Run, fine_tunes: bool) -> "Template":
        """Raises `InputError` if the run's settings cannot be read."""
        config = run.folder.config()
        # An older run's file lacks the rules by which it read its data.
        in_file = flatten(load_config(run.folder.config_file).model_dump())
        changes = {
            key: value
            for key, value in flatten(config.model_dump()).items()
            if value != in_file.get(key)
        }
        if fine_tunes:
            changes["init_from"] = str(run.path)
            # HSG's earlier stages only prepare the weights that this run starts from.
            order = [name for name in config.order if config.stages[name].can_caption]
            if order != config.order:
                changes["order"] = order
        return cls(run, config, _assignments(changes), fine_tunes)

    def adding_data(self, path: str, images: str) -> list[str]:
        """Returns the assignments that train on another dataset besides the run's own."""
        others = (data for data in self.config.more_data if data.path != str(absolute(path)))
        kept = [data.model_dump(exclude_defaults=True) for data in others]
        added = {"path": path} | ({"images": images} if images else {})
        return _assignments({"more_data": [*kept, added]})

    def dropping_data(self) -> list[str]:
        """Returns the assignments that undo the settings which fit only the run's own data."""
        own = self.config.data.changed("images", "features", *READING_OPTIONS)
        changes = {f"data.{key}": type(self.config.data).model_fields[key].default for key in own}
        return _assignments(changes | ({"more_data": []} if self.config.more_data else {}))


def _assignments(changes: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()]
