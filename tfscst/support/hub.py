"""Finds a model's folder: a local one, or that of `hf://OWNER/NAME` in the Hugging Face cache.

A name may end in `@REVISION`, which is a branch, a tag or a commit.

huggingface_hub is imported inside functions, because it is slow to import and the demo does
without it.
"""

import re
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
_COMMIT = re.compile("[0-9a-f]{40}")
_Loaded = TypeVar("_Loaded")


def without_revision(name: str) -> str:
    """Returns `hf://OWNER/NAME` for `hf://OWNER/NAME@REVISION`, and any other name as it is."""
    return name.partition("@")[0] if name.startswith(HUB_PREFIX) else name


def names_commit(name: str) -> bool:
    return name.startswith(HUB_PREFIX) and bool(_COMMIT.fullmatch(name.partition("@")[2]))


def pinned(name: str) -> str:
    """Returns a Hugging Face name with the commit that it stands for, and any other as it is."""
    if not name.startswith(HUB_PREFIX) or names_commit(name):
        return name
    snapshot = find_config(name).name
    return f"{without_revision(name)}@{snapshot}" if _COMMIT.fullmatch(snapshot) else name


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
    folder = cached_folder(name)
    if folder:
        # The cache may hold only some of the files, and only the hub can list them all.
        try:
            return load(folder)
        except Exception as error:
            if is_out_of_memory(error):
                raise
    return load(download(name, _MODEL_FILES))


def whole_folder(name: str) -> Path:
    """Returns the model's folder with all of its files. They are downloaded if need be."""
    return download(name, _MODEL_FILES) if name.startswith(HUB_PREFIX) else user_path(name)


def model_files(folder: Path) -> list[Path]:
    """Returns the files of a local model that would be downloaded if it were on the hub."""
    return sorted(path for pattern in _MODEL_FILES for path in folder.glob(pattern))


def cached_folder(name: str, file: str = CONFIG_FILE) -> Path | None:
    """Returns the model's folder in the Hugging Face cache, if this file of it is there."""
    import huggingface_hub

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    with suppress(ValueError, OSError):  # `download` reports a bad name or cache
        cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached).parent
    return None


def download(name: str, patterns: Sequence[str]) -> Path:
    """Downloads the files that match `patterns` and are not yet cached. Returns their folder."""
    import huggingface_hub

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=[*patterns]
        )
    except Exception as error:  # the hub, its HTTP client and the disk all raise their own
        raise InputError(
            f"'{name}' could not be downloaded ({type(error).__name__}). "
            + _remedy(error, repository)
        ) from None
    return Path(folder)


def _remedy(error: Exception, repository: str) -> str:
    from huggingface_hub import errors

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"It is gated: ask for access at https://huggingface.co/{repository}, and {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "Check the revision after its @."
    # The hub gives one answer for a model that is private and one that does not exist.
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403):
        return f"Check the name. If the model is private, {log_in}."
    return (
        "Check the name and the network, or copy the model here and give its folder in its place."
    )
