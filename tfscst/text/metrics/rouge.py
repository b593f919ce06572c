# FORWARD
from tfscst.text.metrics.scorer import ROUGE_BETA as BETA  # noqa: F401
