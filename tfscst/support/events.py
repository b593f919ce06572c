"""Moved."""

# FORWARD
from tfscst.support.terminal import EpochStarted as EpochStarted
from tfscst.support.terminal import Events as Events
from tfscst.support.terminal import StepFinished as StepFinished
from tfscst.support.terminal import TaskAdvanced as TaskAdvanced
