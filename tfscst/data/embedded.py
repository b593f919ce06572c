# FORWARD
from tfscst.data.readers.rows import store_photo  # noqa: F401
