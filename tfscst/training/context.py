# FORWARD
from tfscst.training.launch import RunContext  # noqa: F401
