"""A small reader for each annotation layout."""

from tfscst.data.readers.base import Reader
from tfscst.data.readers.coco import CocoReader
from tfscst.data.readers.delimited import DelimitedReader
from tfscst.data.readers.flickr import FlickrReader
from tfscst.data.readers.karpathy import KarpathyReader
from tfscst.data.readers.plain_json import JsonMappingReader, JsonRecordsReader
from tfscst.data.readers.sidecar import SidecarReader
from tfscst.data.readers.workbook import WorkbookReader

# The order matters: if several readers fit a file equally well, the first is used.
TEXT_READERS: tuple[Reader, ...] = (
    KarpathyReader(),
    CocoReader(),
    JsonRecordsReader(),
    JsonMappingReader(),
    DelimitedReader(),
    FlickrReader(),
)
WORKBOOKS = WorkbookReader()
SIDECARS = SidecarReader()
