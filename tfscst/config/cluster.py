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
    addresses: list[str]
    """The chief's first."""
    index: int  # type: ignore[assignment]


class _Task(BaseModel):
    type: _Job
    index: Annotated[int, Field(ge=0)] = 0


class _Variable(BaseModel):
    cluster: dict[_Job, list[_Address]]
    task: _Task


def find_cluster(config: Config) -> Cluster | None:
    """Returns None if this process trains alone."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if config.distribute != "auto" or text in ("", "{}"):
        return None
    try:
        given = _Variable.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        where = "".join(f"{it}: " for it in problem["loc"] if it != "[key]")
        raise _refusal(f"{where}{problem['msg']}") from None
    chiefs, task = given.cluster.get("chief", []), given.task
    addresses = chiefs + given.cluster.get("worker", [])
    if task.index >= len(given.cluster.get(task.type, [])):
        raise _refusal(f"the cluster has no {task.type} {task.index}")
    if len(chiefs) > 1 or len(set(addresses)) < len(addresses):
        raise _refusal("it names several chiefs, or one address twice")
    if len(addresses) == 1:
        return None
    if config.cpu_replicas > 1:
        raise InputError("cpu_replicas cannot split a worker's CPU. Unset it, or unset TF_CONFIG.")
    return Cluster(addresses, task.index + len(chiefs) * (task.type == "worker"))


def _refusal(why: str) -> InputError:
    return InputError(f"TF_CONFIG: {why}. Write it like {_EXAMPLE}, or unset it.")
