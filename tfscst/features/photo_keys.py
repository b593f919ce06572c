"""Moved."""

# FORWARD
from tfscst.features.encoder import photo_keys as photo_keys
