# FORWARD
from tfscst.data.other_files import find_features, is_feature_table  # noqa: F401
