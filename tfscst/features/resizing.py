# FORWARD
from tfscst.features.preprocessing import RESIZE_METHODS  # noqa: F401
