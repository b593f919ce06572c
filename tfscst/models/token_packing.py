# FORWARD
from tfscst.models.skipping import PackedTokens as PackedTokens
