"""Chooses the tf.distribute strategy."""

import os
import subprocess
from contextlib import nullcontext, suppress
from functools import cache

import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.support.errors import InputError
from tfscst.support.private_api import configure_coordination, workers_on_cpu_replicas
from tfscst.support.terminal import log
from tfscst.support.workers import ALONE, WorkerGroup

SECONDS_TO_JOIN = 600
_SECONDS_OF_SILENCE = 20  # after which a worker counts as dead


def choose_strategy(
    config: Config, workers: WorkerGroup = ALONE
) -> tuple[tf.distribute.Strategy, str]:
    """Returns the strategy and its description. Call it before TensorFlow computes anything."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        warn_of_unusable_gpus()
    split_cpu = config.cpu_replicas > 1 and config.distribute != "one_device"
    if workers.size > 1:
        if split_cpu:
            each = f"{config.cpu_replicas} CPU replicas"
        else:
            each = {0: "a CPU", 1: "1 GPU"}.get(len(gpus), f"{len(gpus)} GPUs")
        return worker_strategy(config.cpu_replicas), f"{workers.size} workers, each with {each}"
    if split_cpu:
        _split_cpu(config.cpu_replicas)
    kind = "GPU" if gpus and not split_cpu else "CPU"
    devices = [device.name for device in tf.config.list_logical_devices(kind)]
    if config.distribute != "one_device" and (split_cpu or len(gpus) > 1):
        return tf.distribute.MirroredStrategy(devices), f"{len(devices)} mirrored {kind} replicas"
    if not gpus:
        return tf.distribute.get_strategy(), "one CPU"
    return tf.distribute.OneDeviceStrategy(devices[0]), "one GPU"


@cache  # a process can join only once
def worker_strategy(cpu_replicas: int) -> tf.distribute.MultiWorkerMirroredStrategy:
    """Returns the strategy for the workers of `TF_CONFIG`, once all of them have started."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    jobs = resolver.cluster_spec().as_dict()
    leader = "chief" if "chief" in jobs else "worker"
    configure_coordination(jobs, leader, SECONDS_TO_JOIN, _SECONDS_OF_SILENCE)
    split_cpu = cpu_replicas > 1
    if split_cpu:
        _split_cpu(cpu_replicas)
    # Unless it is asked for NCCL, TensorFlow sends even GPUs' gradients round its own ring.
    choices = tf.distribute.experimental.CommunicationImplementation
    on_gpus = tf.config.list_physical_devices("GPU") and not split_cpu
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=choices.NCCL if on_gpus else choices.AUTO
    )
    with workers_on_cpu_replicas(cpu_replicas) if split_cpu else nullcontext():
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    # Every worker has as many batches, so they need not agree on that at each step.
    strategy.extended.experimental_enable_get_next_as_optional = False
    return strategy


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
