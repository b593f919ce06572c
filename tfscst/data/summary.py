# FORWARD
from tfscst.data.advice import summarize_text  # noqa: F401
