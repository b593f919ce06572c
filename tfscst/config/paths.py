# FORWARD
from tfscst.config.settings import with_paths  # noqa: F401, I001
from tfscst.config.settings import with_absolute_paths  # noqa: F401
