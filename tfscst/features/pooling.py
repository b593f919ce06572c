"""Moved."""

# FORWARD
from tfscst.features.adapters import adaptive_max_pool as adaptive_max_pool
from tfscst.features.adapters import adaptive_mean_pool as adaptive_mean_pool
