"""A small reader for each annotation layout."""

from tfscst.data.readers.base import Reader
from tfscst.data.readers.coco import CocoReader
from tfscst.data.readers.flickr import FlickrReader
from tfscst.data.readers.karpathy import KarpathyReader

READERS: tuple[Reader, ...] = (KarpathyReader(), CocoReader(), FlickrReader())
