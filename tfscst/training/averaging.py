# FORWARD
from tfscst.training.optimizers import WeightAverage as WeightAverage
