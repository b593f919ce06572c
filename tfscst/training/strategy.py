"""Chooses the tf.distribute strategy."""

import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.support.errors import InputError


def choose_strategy(config: Config) -> tuple[tf.distribute.Strategy, str]:
    """Returns the strategy and its description. Call it before TensorFlow computes anything."""
    gpus = tf.config.list_physical_devices("GPU")
    split_cpu = config.cpu_replicas > 1 and config.distribute != "one_device"
    if split_cpu:
        _split_cpu(config.cpu_replicas)
    kind = "GPU" if gpus and not split_cpu else "CPU"
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    several = split_cpu or len(gpus) > 1
    if config.distribute == "mirrored" or (config.distribute == "auto" and several):
        return tf.distribute.MirroredStrategy(devices), f"{len(devices)} mirrored {kind} replicas"
    if not gpus:
        # Other strategies' iterators prefetch to the device, with a tuner thread that cannot be
        # turned off. It stalls the ends of epochs when cores are scarce (see `batches`).
        return tf.distribute.get_strategy(), "one CPU"
    return tf.distribute.OneDeviceStrategy(devices[0]), f"one {kind}"


def _split_cpu(replicas: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    parts = [tf.config.LogicalDeviceConfiguration()] * replicas
    try:
        tf.config.set_logical_device_configuration(cpu, parts)
    except RuntimeError:
        raise InputError(
            "cpu_replicas: TensorFlow has already set up its devices in this process. "
            "Run fit in a new one."
        ) from None
