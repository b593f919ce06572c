# FORWARD
from tfscst.config.settings import EncoderSettings  # noqa: F401
