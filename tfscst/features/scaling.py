"""Moved."""

# FORWARD
from tfscst.features.adapters import PixelScaling as PixelScaling
from tfscst.features.adapters import read_processor_scaling as read_processor_scaling
