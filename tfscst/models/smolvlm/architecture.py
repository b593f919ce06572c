# FORWARD
from tfscst.models.smolvlm.base_model import Architecture  # noqa: F401, I001
from tfscst.models.smolvlm.base_model import LanguageSizes  # noqa: F401
from tfscst.models.smolvlm.base_model import SMOLVLM_TYPES  # noqa: F401
