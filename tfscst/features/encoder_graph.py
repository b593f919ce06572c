"""An encoder as a plain TensorFlow graph, which is kept on disk.

Importing keras-hub, building a network and tracing it take far longer than captioning a photo.
So they are done once for each preset, and again whenever its files, the libraries or tfscst change.
"""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import tfscst
from tfscst.config.encoder import EncoderSettings
from tfscst.features.adapters import Adapter
from tfscst.features.backbones import AdapterTable, load_backbone
from tfscst.features.scaling import PixelScaling
from tfscst.runs.arrays import Arrays, read_arrays, write_arrays
from tfscst.support import files, hub
from tfscst.support.errors import InputError
from tfscst.support.memos import change_stamp
from tfscst.support.precision import computing_in
from tfscst.support.private_api import all_layers, register_functions
from tfscst.support.program_folder import library_versions, program_folder

Encode = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""Maps RGB pixels [batch, height, width, 3], from 0 to 255, to the mean features [batch, size] and
the regions [batch, grid * grid, size], which run row by row. Both are rounded to float16, so that
fresh features equal cached ones."""

_TRACED_SETTINGS = {"preset", "image_size", "layers", "grid", "precision"}
_KNOWN_PACKAGES = ("keras", "keras_hub", "tfscst")
_PIXELS, _MEAN, _REGIONS = "pixels", "encoded_mean", "encoded_regions"
# Stored beside the graph's inputs, whose names cannot begin so.
_GRAPH, _FACTS, _KEY = "#graph", "#facts", "#key"


class Facts(NamedTuple):
    """What is known of a network without loading it. `Adapter` and `Source` describe the fields."""

    weights_digest: str
    size: int
    resize: str
    uses_xla: bool
    cpu_batch_size: int


class EncoderGraph:
    """The network that `settings` describe. Its weights are read only by `load`.

    Raises:
        InputError: if the preset cannot be loaded, or does not suit the other settings.
    """

    def __init__(
        self, settings: EncoderSettings, more_adapters: AdapterTable | None = None
    ) -> None:
        self._more_adapters = more_adapters
        self._settings, self._folder = settings, program_folder("encoders")
        self._just_built: dict[str, Arrays] = {}
        self.facts = Facts(*json.loads(self._part("facts")[_FACTS].tobytes()))

    def load(self) -> Encode:
        """Returns the network as a function to trace, with variables that hold its weights."""
        arrays = self._part("graph")
        graph = tf.compat.v1.GraphDef.FromString(arrays[_GRAPH].tobytes())
        register_functions(graph.library.function)
        weights = {
            name: tf.Variable(values, trainable=False)
            for name, values in arrays.items()
            if not name.startswith("#")
        }

        def encode(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            inputs = {name: weight.value() for name, weight in weights.items()} | {_PIXELS: pixels}
            mean, regions = tf.graph_util.import_graph_def(
                graph, inputs, [f"{_MEAN}:0", f"{_REGIONS}:0"], "encoder"
            )
            return mean, regions

        return encode

    def _part(self, name: str) -> Arrays:
        """Returns `facts` or `graph`. Both are built anew if this one is stale or damaged."""
        if name not in self._just_built and self._folder:
            with suppress(InputError, OSError, KeyError):
                stored = read_arrays(path := self._folder / self._file_name(name))
                if stored[_KEY].tobytes() == self._key():
                    path.touch()
                    return stored
        if name not in self._just_built:
            self._build()
        return self._just_built.pop(name)

    def _build(self) -> None:
        adapter, scaling = load_backbone(self._settings, self._more_adapters)
        facts = Facts(
            _weights_digest(adapter, scaling),
            int(adapter.size),
            adapter.resize,
            adapter.uses_xla,
            adapter.cpu_batch_size,
        )
        self._just_built = {
            "facts": {_FACTS: _as_array(json.dumps(facts).encode())},
            "graph": _traced(adapter, scaling),
        }
        # The key would not notice a change to the code of a user's own layer.
        packages = {type(layer).__module__.split(".")[0] for layer in all_layers(adapter.network)}
        if self._folder and packages.issubset(_KNOWN_PACKAGES):
            with suppress(OSError):
                key = _as_array(self._key())
                for name, arrays in self._just_built.items():
                    write_arrays(self._folder / self._file_name(name), {**arrays, _KEY: key})

    def _file_name(self, part: str) -> str:
        return f"{files.json_digest(self._settings.model_dump(include=_TRACED_SETTINGS))}.{part}"

    def _key(self) -> bytes:
        """Returns a hash of all that the graph depends on, besides the settings."""
        preset = hub.local_folder(self._settings.preset)
        sources = sorted(Path(tfscst.__file__).parent.rglob("*.py"))
        depends_on = [
            [(str(path), change_stamp(path)) for path in hub.model_files(preset)] if preset else [],
            list(map(files.file_digest, sources)),
            library_versions(),
            keras.config.dtype_policy().name,
            bool(tf.config.list_logical_devices("GPU")),  # Keras chooses some ops by this
        ]
        return files.json_digest(depends_on).encode()


def _traced(adapter: Adapter, scaling: PixelScaling) -> Arrays:
    """Returns the serialized graph, and by name the values of its inputs other than the pixels."""
    settings, network = adapter.settings, adapter.network
    # As plain tensors, the weights become inputs of the graph.
    weights = [(weight, tf.convert_to_tensor(weight.value)) for weight in network.variables]

    def encode(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with keras.StatelessScope(weights), computing_in(settings.precision, network):
            mean, grid = adapter.features(pixels * scaling.scale + scaling.offset)
        regions = tf.reshape(grid, [-1, settings.grid**2, adapter.size])
        mean, regions = tf.cast(mean, tf.float16), tf.cast(regions, tf.float16)
        return tf.identity(mean, _MEAN), tf.identity(regions, _REGIONS)

    pixels = tf.TensorSpec([None, settings.image_size, settings.image_size, 3], name=_PIXELS)
    graph = tf.function(encode, autograph=False).get_concrete_function(pixels).graph
    inputs = {placeholder.op.name: np.asarray(value) for value, placeholder in graph.captures}
    return inputs | {_GRAPH: _as_array(_with_own_names(graph.as_graph_def()).SerializeToString())}


def all_nodes(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """Returns the nodes of a graph, including those inside its functions."""
    return [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]


def _with_own_names(graph: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef:
    """Renames the graph's functions, whose names are unique only in the process that traced it."""
    functions, ending = graph.library.function, uuid.uuid4().hex
    names = {function.signature.name for function in functions}
    for node in all_nodes(graph):
        for attribute in node.attr.values():
            for called in (attribute.func, *attribute.list.func):
                if called.name in names:
                    called.name += ending
    for function in functions:
        function.signature.name += ending
    return graph


def _weights_digest(adapter: Adapter, scaling: PixelScaling) -> str:
    """Returns a hash of the network's weights and of its scaling of pixels."""
    # Sorted, so that the order in which a Keras version lists weights does not matter.
    hashes = sorted(
        hashlib.sha256(np.asarray(values, "<f4").tobytes()).digest()
        for values in (*adapter.network.weights, *scaling)
    )
    return files.bytes_digest(b"".join(hashes))


def _as_array(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)
