# FORWARD
from tfscst.text.metrics.scorer import diversity as diversity
