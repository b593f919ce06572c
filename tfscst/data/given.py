# FORWARD
from tfscst.data.records import GivenData, GivenPaths, data_settings  # noqa: F401
