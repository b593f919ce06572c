"""Chooses the tf.distribute strategy."""

import os
import subprocess
from contextlib import suppress

import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.distributed.group import ALONE, WorkerGroup
from tfscst.distributed.workers import worker_strategy
from tfscst.support.errors import InputError
from tfscst.support.terminal import log


def choose_strategy(
    config: Config, workers: WorkerGroup = ALONE
) -> tuple[tf.distribute.Strategy, str]:
    """Returns the strategy and its description. Call it before TensorFlow computes anything."""
    if not (gpus := tf.config.list_physical_devices("GPU")):
        warn_of_unusable_gpus()
    if workers.size > 1:
        each = f"{len(gpus)} GPU{'s' * (len(gpus) > 1)}" if gpus else "a CPU"
        return worker_strategy(), f"{workers.size} workers, each with {each}"
    split_cpu = config.cpu_replicas > 1 and config.distribute != "one_device"
    if split_cpu:
        _split_cpu(config.cpu_replicas)
    kind = "GPU" if gpus and not split_cpu else "CPU"
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if config.distribute != "one_device" and (split_cpu or len(gpus) > 1):
        return tf.distribute.MirroredStrategy(devices), f"{len(devices)} mirrored {kind} replicas"
    if not gpus:
        return tf.distribute.get_strategy(), "one CPU"
    return tf.distribute.OneDeviceStrategy(devices[0]), f"one {kind}"


def warn_of_unusable_gpus() -> None:
    """Warns if `nvidia-smi` lists a GPU. Call it when TensorFlow has found none."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # hidden on purpose
        return
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
        if listed.startswith(b"GPU "):
            name = listed.decode(errors="replace").partition(": ")[2].partition(" (UUID")[0]
            log.warning(
                f"This machine has a GPU ({name}) that TensorFlow cannot use, so the CPU trains. "
                "Install the CUDA libraries with `pip install 'tensorflow[and-cuda]'`. "
                "TF_CPP_MIN_LOG_LEVEL=0 TF_CPP_VMODULE=dso_loader=1 names the missing libraries."
            )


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
