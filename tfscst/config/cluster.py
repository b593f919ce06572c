"""Reads `TF_CONFIG`, which tells a process of the other workers and of its place among them."""

import os
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from tfscst.config.settings import Config
from tfscst.support.errors import InputError

_Job = Literal["chief", "worker"]
_Address = Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Cluster(NamedTuple):
    """The workers that train together, and the index of this process among them."""

    addresses: list[str]
    """Each worker's `host:port`, starting with the chief's."""
    index: int  # type: ignore[assignment]
    cpu_replicas: int = 1
    """The number of devices into which each worker splits its CPU."""


class _Task(BaseModel):
    type: _Job
    index: Annotated[int, Field(ge=0)] = 0


class _TfConfig(BaseModel):
    cluster: dict[_Job, list[_Address]]
    task: _Task


def find_cluster(config: Config) -> Cluster | None:
    """Returns the cluster that `TF_CONFIG` describes, or None if this process trains alone."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if config.distribute != "auto" or text in ("", "{}"):
        return None
    try:
        tf_config = _TfConfig.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{key}: " for key in problem["loc"] if key != "[key]")
        raise _refusal(f"{where}{problem['msg']}") from None
    chiefs = tf_config.cluster.get("chief", [])
    task = tf_config.task
    addresses = chiefs + tf_config.cluster.get("worker", [])
    if task.index >= len(tf_config.cluster.get(task.type, [])):
        raise _refusal(f"the cluster has no {task.type} {task.index}")
    if len(chiefs) > 1 or len(set(addresses)) < len(addresses):
        raise _refusal("it names several chiefs, or one address twice")
    if len(addresses) == 1:
        return None
    index = task.index if task.type == "chief" else len(chiefs) + task.index
    return Cluster(addresses, index, config.cpu_replicas)


def _refusal(why: str) -> InputError:
    return InputError(f"TF_CONFIG: {why}. Write it like {_EXAMPLE}, or unset it.")
