# FORWARD
from tfscst.inference.evaluating import score_on_parents_data  # noqa: F401
