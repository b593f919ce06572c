"""Stores an encoder as a SavedModel or an int8 graph, beside a small file of metadata.

Importing keras-hub, building a network and tracing it take far longer than captioning a photo.
So they are done once for each preset, and again whenever its files, the libraries or tfscst change.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.settings import EncoderSettings
from tfscst.features.adapters import Adapter, PixelScaling
from tfscst.features.backbones import AdapterTable, load_backbone
from tfscst.support import files, hub
from tfscst.support.backend import compiled_code_folder, library_versions, source_digest
from tfscst.support.cache_folder import change_stamp
from tfscst.support.errors import InputError, is_out_of_memory
from tfscst.support.int8 import Graph, Session
from tfscst.support.precision import LEAST_WIDTH_TO_GAIN, computing_in
from tfscst.support.private_api import all_layers

Encode = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""Maps RGB pixels [batch, height, width, 3], from 0 to 255, to the mean features [batch, size] and
the regions [batch, grid * grid, size], which run row by row. Both are rounded to float16, so that
fresh features equal cached ones."""

_TRACED_SETTINGS = {"preset", "image_size", "layers", "grid", "precision"}
_KNOWN_PACKAGES = {"keras", "keras_hub", "tfscst"}
_METADATA_FILE = "metadata.json"
_INT8_FILE = "encoder.onnx"


class EncoderMetadata(NamedTuple):
    """What is known of a network without loading it. `Adapter` and `Source` describe the fields."""

    weights_digest: str
    size: int
    resize: str
    uses_xla: bool
    cpu_batch_size: int
    precision: str


class StoredEncoder:
    """The network that `settings` describe. It is built and stored if that has not been done yet.

    The `metadata` is known at once. The weights are read by `load`.

    Raises:
        InputError: if the preset cannot be loaded, or does not suit the other settings.
    """

    def __init__(self, settings: EncoderSettings, more_adapters: AdapterTable | None) -> None:
        self._settings = settings
        self._more_adapters = more_adapters
        self._root = compiled_code_folder("encoders")
        self._folder: Path | None = None  # that of an intact store, once there is one
        self._unstored: Encode | None = None  # a network that was built and could not be stored
        self.metadata = self._read_metadata() or self._build()

    def load(self) -> Encode:
        """Returns the network, to trace unless it is int8. Its variables follow the strategy."""
        if self._folder:
            try:
                if self.metadata.precision == "int8":
                    return _running(self._folder / _INT8_FILE)
                loaded = tf.saved_model.load(str(self._folder))
                return lambda pixels: loaded.encode(pixels)  # this keeps the variables alive
            except Exception as error:  # damaged weights raise errors of several types
                if is_out_of_memory(error):
                    raise
                with suppress(OSError):
                    files.remove(self._folder)
        if self._unstored and not tf.distribute.has_strategy():
            return self._unstored
        self.unload()
        adapter, scaling = load_backbone(self._settings, self._more_adapters)
        # Otherwise the new weights' features would be cached as those of the old weights.
        if _weights_digest(adapter, scaling) != self.metadata.weights_digest:
            raise InputError(
                f"encoder.preset: '{self._settings.preset}' changed while it was in use. Run the "
                "command again."
            )
        return _converted(adapter, scaling, self.metadata.precision).open()

    def unload(self) -> None:
        """Lets go of any network that this object holds."""
        self._unstored = None

    def _read_metadata(self) -> EncoderMetadata | None:
        """Returns the stored metadata, unless it is absent or stale. A damaged store is deleted."""
        if not self._root:
            return None
        with suppress(OSError):
            folder = self._root / self._folder_name()
            os.utime(folder)  # which marks it as used, and fails if there is none
            with suppress(InputError, OSError, KeyError, TypeError):
                stored = files.read_json(folder / _METADATA_FILE)
                metadata = EncoderMetadata(**stored["metadata"])
                if stored["checksum"] == _checksum(metadata, folder):
                    self._folder = folder
                    return metadata
            files.remove(folder)
        return None

    def _build(self) -> EncoderMetadata:
        """Builds the network, and stores it in place of any stale version if it can."""
        adapter, scaling = load_backbone(self._settings, self._more_adapters)
        precision = _choose_precision(adapter)
        converted = _converted(adapter, scaling, precision)
        metadata = EncoderMetadata(
            weights_digest=_weights_digest(adapter, scaling),
            size=converted.size,
            resize=(precision == "int8" and adapter.int8_resize) or adapter.resize,
            uses_xla=adapter.uses_xla,
            cpu_batch_size=adapter.cpu_batch_size,
            precision=precision,
        )
        # The folder's name would not notice a change to the code of a user's own layer.
        packages = {type(layer).__module__.split(".")[0] for layer in all_layers(adapter.network)}
        if self._root and packages <= _KNOWN_PACKAGES:
            with suppress(OSError, tf.errors.OpError):
                folder = self._root / self._folder_name()
                for stale in set(self._root.glob(f"{folder.stem}.*")) - {folder}:
                    files.remove(stale)
                _save(converted, metadata, folder)  # which fails if another command was quicker
        if self._read_metadata() != metadata:
            self._folder = None
            self._unstored = converted.open()
        return metadata

    def _folder_name(self) -> str:
        """Returns a hash of the settings, a dot, and a hash of all else that decides the graph."""
        preset = hub.local_folder(self._settings.preset)
        preset_files = hub.model_files(preset) if preset else []
        depends_on = [
            [(str(path), change_stamp(path)) for path in preset_files],
            source_digest(),
            library_versions(),
            keras.config.dtype_policy().name,
            bool(tf.config.list_logical_devices("GPU")),  # Keras chooses some ops by this
        ]
        settings = self._settings.model_dump(include=_TRACED_SETTINGS)
        return f"{files.json_digest(settings)}.{files.json_digest(depends_on)}"


class _Converted(NamedTuple):
    """A network in the form that is stored."""

    size: int
    open: Callable[[], Encode]
    save: Callable[[Path], object]
    """Writes its files into a folder that does not exist yet."""


def _choose_precision(adapter: Adapter) -> str:
    """Returns `encoder.precision`, with `auto` decided by the device and the network."""
    settings = adapter.settings
    if settings.precision == "int8" and not adapter.int8_width:
        raise InputError(
            f"int8 is for the encoders of SmolVLM, SigLIP and DINOv2, but not '{settings.preset}'. "
            "Choose the precision auto or float32."
        )
    if settings.precision != "auto":
        return settings.precision
    gains = (adapter.int8_width or 0) >= LEAST_WIDTH_TO_GAIN
    return "int8" if gains and not tf.config.list_logical_devices("GPU") else "float32"


def _converted(adapter: Adapter, scaling: PixelScaling, precision: str) -> _Converted:
    if precision == "int8":
        return _in_int8(adapter, scaling)
    return _traced(adapter, scaling, precision)


def _traced(adapter: Adapter, scaling: PixelScaling, precision: str) -> _Converted:
    settings = adapter.settings

    def encode(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with computing_in(precision, adapter.network):
            mean, grid = adapter.features(pixels * scaling.scale + scaling.offset)
        regions = tf.reshape(grid, [-1, settings.grid**2, mean.shape[-1]])
        return tf.cast(mean, tf.float16), tf.cast(regions, tf.float16)

    pixels = tf.TensorSpec([None, settings.image_size, settings.image_size, 3])
    traced = tf.function(encode, autograph=False).get_concrete_function(pixels)

    def save(folder: Path) -> None:
        module = tf.Module()
        module.weights = list(traced.variables)
        module.encode = traced
        # Only a session would need the saver's ops, which take seconds to trace and to load.
        options = tf.saved_model.SaveOptions(
            experimental_custom_gradients=False, experimental_skip_saver=True
        )
        tf.saved_model.save(module, str(folder), signatures={}, options=options)

    return _Converted(int(traced.structured_outputs[0].shape[-1]), lambda: encode, save)


def _in_int8(adapter: Adapter, scaling: PixelScaling) -> _Converted:
    graph = Graph()
    scaled = graph.op(
        "Add", graph.op("Mul", graph.input("pixels", 4), scaling.scale), scaling.offset
    )
    mean, regions = adapter.int8_features(graph, scaled)
    content = graph.finish({"mean": mean, "regions": regions})

    def save(folder: Path) -> None:
        folder.mkdir()
        (folder / _INT8_FILE).write_bytes(content)

    return _Converted(adapter.network.outputs[0].shape[-1], lambda: _running(content), save)


def _running(graph: bytes | Path) -> Encode:
    session = Session(graph)

    def encode(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = session(pixels=np.ascontiguousarray(pixels, np.float32))
        return tf.cast(features["mean"], tf.float16), tf.cast(features["regions"], tf.float16)

    return encode


def _save(converted: _Converted, metadata: EncoderMetadata, folder: Path) -> None:
    with files.atomic(folder) as scratch:
        converted.save(scratch)
        stored = {"metadata": metadata._asdict(), "checksum": _checksum(metadata, scratch)}
        files.write_json(scratch / _METADATA_FILE, stored)


def _checksum(metadata: EncoderMetadata, folder: Path) -> str:
    """Returns a hash of the metadata and the graph. TensorFlow checks its weights by itself."""
    graph = _INT8_FILE if metadata.precision == "int8" else "saved_model.pb"
    return files.json_digest([metadata, files.file_digest(folder / graph)])


def _weights_digest(adapter: Adapter, scaling: PixelScaling) -> str:
    """Returns a hash of the network's weights and of its scaling of pixels."""
    # Sorted, so that the order in which a Keras version lists weights does not matter.
    hashes = sorted(
        hashlib.sha256(np.asarray(values, "<f4").tobytes()).digest()
        for values in (*adapter.network.weights, *scaling)
    )
    return files.bytes_digest(b"".join(hashes))
