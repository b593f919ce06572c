"""Moved."""

# FORWARD
from tfscst.support.allocator import without_garbage_collection as without_garbage_collection
