# FORWARD
from tfscst.inference.serving.checking import LoadedExport  # noqa: F401
