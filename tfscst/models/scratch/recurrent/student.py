# FORWARD
from tfscst.models.scratch.hsg_decoders import as_student as as_student
