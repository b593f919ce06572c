# FORWARD
from tfscst.data.folders import is_corrected, is_own_output  # noqa: E402, F401, I001
from tfscst.data.locating import find_features, is_feature_table  # noqa: E402, F401, I001
