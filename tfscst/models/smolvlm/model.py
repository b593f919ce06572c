# FORWARD
from tfscst.models.smolvlm.base_model import PretrainedModel  # noqa: F401
