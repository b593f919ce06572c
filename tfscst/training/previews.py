# FORWARD
from tfscst.training.validation import Previewer as Previewer
