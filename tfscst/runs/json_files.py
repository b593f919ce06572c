# FORWARD
from tfscst.runs.contents import read_as as read_as
