"""Writes one stage of a run as a packed model."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfscst.config.settings import Config, with_paths
from tfscst.data.names import is_clutter
from tfscst.inference.card import model_card
from tfscst.inference.loader import ModelLoader
from tfscst.models.registry import open_family
from tfscst.runs import packed
from tfscst.runs.arrays import read_arrays, write_arrays
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.outputs import check_writable
from tfscst.support import files
from tfscst.support.errors import InputError
from tfscst.support.hub import CARD_FILE, HUB_PREFIX, model_files, whole_folder
from tfscst.support.importing import check_importable, is_import_path
from tfscst.support.terminal import log

_BASE_FOLDER = "base_model"


def pack(model: ModelRef, target: Path, loader: ModelLoader, with_base: bool) -> Path:
    """Writes a packed model into `target`, a new or an empty folder, and returns that."""
    run = model.run
    if not run:
        raise InputError(f"{model.name} is no run, so there is nothing to pack. Use it as it is.")
    place = Path(os.path.realpath(target))
    if place.exists() and not _is_empty_folder(place):
        raise InputError(f"--to {target}: it exists already. Choose a new or an empty folder.")
    check_writable(place / packed.MANIFEST, "--to")
    model = _with_commit(model, loader).for_others()
    with _filling(place) if place.exists() else files.atomic(place) as folder:
        copy = RunFolder(folder)
        copy.weights_file(model.stage).parent.mkdir(parents=True)
        _write_weights(model, run, copy)
        for source in (run.metadata_file, run.vocabulary_file):
            shutil.copyfile(source, folder / source.name)
        copy.mark_current_format(model.config)
        copy.write_results({model.stage: model.result})
        config = _portable_config(model, copies_base=_copy_base(model, folder, with_base))
        copy.write_config(config)
        open_family(config).write_for_others(read_arrays(copy.weights_file(model.stage)), folder)
        if is_import_path(model.config.decoder.kind):
            _copy_decoder_module(model.config.decoder.kind, folder)
        paths = filter(Path.is_file, folder.rglob("*"))
        names = sorted(path.relative_to(folder).as_posix() for path in paths)
        manifest = packed.Manifest(files=names, fine_tuned=model.is_fine_tuned)
        files.write_json(folder / packed.MANIFEST, manifest.model_dump())
        files.write_text(folder / CARD_FILE, model_card([model], place.name, config.photo_model))
    return target


def _is_empty_folder(path: Path) -> bool:
    """Returns whether `path` is a folder that holds nothing of its user's."""
    names = (entry.name for entry in path.glob("*"))
    return path.is_dir() and all(is_clutter(name) or name == "lost+found" for name in names)


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder, whose entries move into `folder` if the block succeeds.

    The folder itself cannot be replaced if it is a mount point, or someone's working folder.
    """
    scratch = folder / f"{files.PARTIAL_PREFIX}packed"
    files.remove(scratch)
    try:
        yield scratch
        # The manifest comes first, so that a folder which lacks the rest is known to be partial.
        for path in sorted(scratch.iterdir(), key=lambda path: path.name != packed.MANIFEST):
            path.rename(folder / path.name)
    finally:
        files.remove(scratch)


def _with_commit(model: ModelRef, loader: ModelLoader) -> ModelRef:
    """Gives an older run the commit of its Hugging Face model, once that is seen to fit."""
    try:
        pinned = replace(model, config=model.config.pinned())
        if pinned.config != model.config:
            loader.load([pinned])
    except InputError as error:
        log.warning(f"The pack names no commit of {model.config.photo_model}. {error}")
        return model
    return pinned


def _write_weights(model: ModelRef, run: RunFolder, copy: RunFolder) -> None:
    """Reading the arrays checks them, and writing gives those of an older run a hash."""
    write_arrays(copy.weights_file(model.stage), read_arrays(run.weights_file(model.stage)))
    if model.result.role == "student":  # `init_from` needs its teacher
        write_arrays(copy.inherited_teacher, read_arrays(run.teacher_file(model.stage)))
    if model.summary:
        model.summary.write(copy.summary_file)


def _copy_base(model: ModelRef, folder: Path, with_base: bool) -> bool:
    """Copies the encoder or base model if it is local, or is asked for. Returns whether it did."""
    preset = model.config.photo_model or ""
    if not (Path(preset).is_absolute() or (with_base and preset.startswith(HUB_PREFIX))):
        return False
    log.info(f"{preset} is copied in.")
    (folder / _BASE_FOLDER).mkdir()
    for path in model_files(whole_folder(preset)):
        shutil.copyfile(path, folder / _BASE_FOLDER / path.name)
    return True


def _portable_config(model: ModelRef, copies_base: bool) -> Config:
    """Returns the stage's config without this machine's paths."""
    config = with_paths(model.config, lambda path: Path(path).name)
    if copies_base:
        config = config.with_photo_model(_BASE_FOLDER)
    # A config must name some data, or it stands for the demo.
    data = config.data.model_copy(update={"path": config.data.path or "data", "images": None})
    own_stage = {"order": [model.stage], "stages": {model.stage: model.settings}}
    paths = dict.fromkeys(["cache_dir", "init_from", "unlabelled", "labeller", "labels"])
    return config.model_copy(update={"data": data, "more_data": [], **paths, **own_stage})


def _copy_decoder_module(kind: str, folder: Path) -> None:
    """Copies a user's decoder if it is one file. `--trust-code` then finds it there."""
    files_by_module = check_importable(kind, "decoder.kind")
    module, file = next(iter(files_by_module.items()), ("", Path()))
    if file.name == f"{module}.py" and not file.is_relative_to(sysconfig.get_path("purelib")):
        shutil.copyfile(file, folder / file.name)
        log.info(f"{file} is copied in. Using the model elsewhere takes --trust-code.")
    else:
        log.warning(f"The decoder {kind} is not packed, so it must be installed to use the model.")
