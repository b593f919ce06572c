# FORWARD
from tfscst.runs.older_formats.reading import load_as_trained  # noqa: F401
