# FORWARD
from tfscst.config.preflight import role_in  # noqa: F401, I001
from tfscst.config.preflight import check_order  # noqa: F401
