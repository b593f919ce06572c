"""Finds a model's folder: a local one, or that of `hf://OWNER/NAME` in the Hugging Face cache.

huggingface_hub is imported inside functions, because it is slow to import and the demo does
without it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tfscst.support.errors import InputError, is_out_of_memory
from tfscst.support.files import user_path

HUB_PREFIX = "hf://"
CONFIG_FILE = "config.json"
CARD_FILE = "README.md"
_MODEL_FILES = ("*.json", "*.safetensors", "*.weights.h5", CARD_FILE)

_Loaded = TypeVar("_Loaded")


def find_config(name: str) -> Path:
    """Returns a folder with the model's `config.json`. No weights are downloaded for this."""
    return local_folder(name) or download(name, [CONFIG_FILE])


def local_folder(name: str) -> Path | None:
    """Returns the model's folder, unless it would have to be downloaded."""
    return cached_folder(name) if name.startswith(HUB_PREFIX) else user_path(name)


def load_model(name: str, load: Callable[[Path], _Loaded]) -> _Loaded:
    """Returns `load(folder)` for the model's folder, after downloading whatever that lacks.

    A model that loads from the Hugging Face cache needs no network, and keeps its weights when its
    repository changes.
    """
    if not name.startswith(HUB_PREFIX):
        return load(user_path(name))
    if folder := cached_folder(name):
        # The cache may hold only some of the files, and only the hub can list them all.
        try:
            return load(folder)
        except Exception as error:
            if is_out_of_memory(error):
                raise
    return load(download(name, _MODEL_FILES))


def model_files(folder: Path) -> list[Path]:
    """Returns the files of a local model that would be downloaded if it were on the hub."""
    return sorted(path for pattern in _MODEL_FILES for path in folder.glob(pattern))


def cached_folder(name: str, file: str = CONFIG_FILE) -> Path | None:
    """Returns the model's folder in the Hugging Face cache, if this file of it is there."""
    import huggingface_hub

    with suppress(ValueError, OSError):  # `download` reports a bad name or cache
        config = huggingface_hub.try_to_load_from_cache(name.removeprefix(HUB_PREFIX), file)
        if isinstance(config, str):
            return Path(config).parent
    return None


def download(name: str, patterns: Sequence[str]) -> Path:
    """Downloads the files that match `patterns` and are not yet cached. Returns their folder."""
    import huggingface_hub

    repository = name.removeprefix(HUB_PREFIX)
    try:
        folder = huggingface_hub.snapshot_download(repository, allow_patterns=[*patterns])
    except Exception as error:  # the hub, its HTTP client and the disk all raise their own
        raise InputError(
            f"'{name}' could not be downloaded ({type(error).__name__}). Check the name and the "
            "network, or copy the model here and give its folder in place of the name."
        ) from None
    return Path(folder)
