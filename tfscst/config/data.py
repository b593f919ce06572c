# FORWARD
from tfscst.config.settings import DataSettings  # noqa: F401
