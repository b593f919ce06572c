"""Changes all the local paths in a config."""

from collections.abc import Callable
from typing import TypeVar

from tfscst.config.settings import Config
from tfscst.config.values import Settings
from tfscst.support.files import absolute
from tfscst.support.hub import HUB_PREFIX

_NOT_LOCAL = ("builtin:", HUB_PREFIX)
_OF_DATA = ("path", "images", "features")
_Section = TypeVar("_Section", bound=Settings)


def with_absolute_paths(config: Config) -> Config:
    """Returns the config with absolute paths, so that it means the same in any working folder."""
    return with_paths(config, lambda path: str(absolute(path)))


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """Returns the config with `change` applied to each local path."""

    def changed(section: _Section, *keys: str) -> _Section:
        paths = {
            key: change(path)
            for key in keys
            if (path := getattr(section, key, None)) and not path.startswith(_NOT_LOCAL)
        }
        return section.model_copy(update=paths)

    sections = {
        "data": changed(config.data, *_OF_DATA),
        "more_data": [changed(settings, *_OF_DATA) for settings in config.more_data],
        "encoder": changed(config.encoder, "preset"),
        "decoder": changed(config.decoder, "preset"),
    }
    return changed(config, "cache_dir", "init_from").model_copy(update=sections)
