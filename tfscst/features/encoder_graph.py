"""Moved."""

# FORWARD
from tfscst.support.private_api import all_nodes as all_nodes
