"""Moved."""

# FORWARD
from tfscst.support.cache_folder import Lease as Lease
from tfscst.support.cache_folder import held_leases as held_leases
from tfscst.support.cache_folder import is_locked as is_locked
