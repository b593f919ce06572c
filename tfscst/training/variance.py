# FORWARD
from tfscst.training.validation import GradientVariance as GradientVariance  # noqa: E402, F401, I001
