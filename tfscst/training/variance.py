# FORWARD
from tfscst.training.validation import GradientVariance as GradientVariance
