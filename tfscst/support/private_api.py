"""Every private name of TensorFlow, Keras and keras-hub in use. Check them when upgrading."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.compiler.xla.tsl.protobuf.coordination_config_pb2 import CoordinatedJob
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.data.ops import multi_device_iterator_ops
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.eager.context import context

_device_pipeline = multi_device_iterator_ops._create_device_dataset


def configure_coordination(
    jobs: Mapping[str, Sequence[str]], leader: str, seconds_to_join: int, seconds_of_silence: int
) -> None:
    """Sets how long workers wait for each other, for which TensorFlow has no public setting.

    Args:
        jobs: the addresses of each job's tasks.
        leader: the job whose first task coordinates the others.
        seconds_of_silence: after so long without a heartbeat, a worker counts as dead.
    """
    context().configure_coordination_service(
        "standalone",
        f"/job:{leader}/task:0",
        cluster_register_timeout_in_ms=1000 * seconds_to_join,
        heartbeat_timeout_in_ms=1000 * seconds_of_silence,
        coordinated_jobs=[CoordinatedJob(name=job, num_tasks=len(jobs[job])) for job in jobs],
    )


def abort_collective_ops(message: str) -> None:
    """Makes every collective op that is waiting for another worker raise an error."""
    context().abort_collective_ops(tf.errors.UNAVAILABLE, message)


@contextmanager
def workers_on_cpu_replicas(replicas: int) -> Iterator[None]:
    """Gives so many CPU devices to each worker of a strategy that is made within the block.

    By itself, TensorFlow gives a worker all of its GPUs, or else a single CPU device.
    """

    def local_devices(_: Any, resolver: Any, worker: str) -> tuple[tuple[str, ...], str]:
        return tuple(f"{worker}/device:CPU:{index}" for index in range(replicas)), "CPU"

    original = CollectiveAllReduceExtended._initialize_local_devices
    CollectiveAllReduceExtended._initialize_local_devices = local_devices
    try:
        yield
    finally:
        CollectiveAllReduceExtended._initialize_local_devices = original


def change_device_pipelines(change: Callable[[tf.data.Dataset], tf.data.Dataset]) -> None:
    """From now on, applies `change` to the pipelines that carry distributed batches to a device.

    TensorFlow makes them itself, without the options of the dataset whose batches they carry.
    """
    multi_device_iterator_ops._create_device_dataset = lambda *args: change(_device_pipeline(*args))


def switch_case(index: tf.Tensor, branches: Sequence[Callable[[], Any]]) -> Any:
    """Calls `tf.switch_case`, and spares XLA a slow search for constants in the branches.

    XLA's compiler would ask whether each input of the branches is a constant. It finds out by
    interpreting all the ops that lead to that input, matrix products too, which can take minutes.
    Without that search, a branch cannot take a shape from a tensor that was made outside it.
    """
    results = tf.switch_case(index, branches)
    if tf.inside_function():
        operations = reversed(tf.compat.v1.get_default_graph().get_operations())
        switch = next(op for op in operations if op.type in ("Case", "StatelessCase"))
        switch._set_attr("_xla_propagate_compile_time_consts", tf.compat.v1.AttrValue(b=False))
    return results


def skip_gradient_sum(optimizer: keras.optimizers.Optimizer) -> None:
    """Stops an optimizer from summing gradients across replicas, for a caller that has done so.

    Keras sums only after it has clipped, so the result would depend on the number of replicas.
    """
    optimizer._all_reduce_sum_gradients = list


def parse_saved_model(serialized: bytes) -> SavedModel:
    """Returns the protocol buffer of a `saved_model.pb`."""
    return SavedModel.FromString(serialized)


def all_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Returns a layer and the layers inside it, at any depth."""
    return list(layer._flatten_layers())


def read_backbone_class(folder: Path) -> type:
    """Returns the keras-hub class that a preset's `config.json` stands for.

    keras-hub's public way to learn the class builds the network, which may fill the memory.
    """
    from keras_hub.src.utils.preset_utils import get_preset_loader  # keras-hub imports slowly

    return get_preset_loader(str(folder)).check_backbone_class()


class PrebuiltModel(keras.Model):
    """A model whose weights exist when it is made, so that `fit` need not build it on a batch.

    Keras's own attempt reduces a whole batch across replicas, which fails on several workers.
    """

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        pass
