# FORWARD
from tfscst.runs.contents import SplitChoices as SplitChoices
