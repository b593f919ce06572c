# FORWARD
from tfscst.data.readers.parts import open_annotations  # noqa: F401
from tfscst.data.readers.search import detect_layout  # noqa: F401
