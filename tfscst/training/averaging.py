# FORWARD
from tfscst.training.optimizers import WeightAverage as WeightAverage  # noqa: E402, F401, I001
