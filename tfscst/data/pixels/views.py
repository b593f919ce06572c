# FORWARD
from tfscst.data.pixels.photo import turned, view_key  # noqa: F401
