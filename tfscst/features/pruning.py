"""Moved."""

# FORWARD
from tfscst.features.cache import COPIES as COPIES
from tfscst.features.cache import list_cache as list_cache
from tfscst.features.cache import other_bytes as other_bytes
from tfscst.features.cache import prune as prune
