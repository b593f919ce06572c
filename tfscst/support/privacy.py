"""Moved."""

# FORWARD
from tfscst.support.files import without_own_folders as without_own_folders
