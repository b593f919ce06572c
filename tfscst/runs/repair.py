# FORWARD
from tfscst.runs.checkpoints import open_repaired as open_repaired
from tfscst.runs.checkpoints import repair as repair
