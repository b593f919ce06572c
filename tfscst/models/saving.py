# FORWARD
from tfscst.models.layers import registered as registered
