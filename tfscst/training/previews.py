# FORWARD
from tfscst.training.validation import Previewer as Previewer  # noqa: E402, F401, I001
