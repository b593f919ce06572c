"""Moved."""

# FORWARD
from tfscst.support.cache_folder import change_stamp as change_stamp
from tfscst.support.cache_folder import file_digests as file_digests
from tfscst.support.cache_folder import memo_path as memo_path
from tfscst.support.cache_folder import memoized as memoized
from tfscst.support.cache_folder import remember as remember
