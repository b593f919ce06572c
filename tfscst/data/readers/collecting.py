# FORWARD
from tfscst.data.readers.base import plain_caption  # noqa: F401
