# FORWARD
from tfscst.data.records import with_own_records  # noqa: F401
