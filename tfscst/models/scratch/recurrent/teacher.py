# FORWARD
from tfscst.models.scratch.hsg_decoders import as_teacher as as_teacher
from tfscst.models.scratch.hsg_decoders import check_teacher as check_teacher
