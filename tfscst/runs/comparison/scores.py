# FORWARD
from tfscst.runs.comparing import compare as compare
