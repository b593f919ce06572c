# FORWARD
from tfscst.text.tokenizer import NO_STYLE as NO_STYLE  # noqa: I001
from tfscst.text.tokenizer import CaptionStyle as CaptionStyle
from tfscst.text.metrics.scorer import NEVER_LAST as NEVER_LAST
