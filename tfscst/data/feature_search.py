# FORWARD
from tfscst.data.locating import find_features, is_feature_table  # noqa: F401
