# FORWARD
from tfscst.models.smolvlm.tokenizer import SubwordTokenizer as SubwordTokenizer  # noqa: I001
from tfscst.models.smolvlm.tokenizer import byte_alphabet as byte_alphabet
from tfscst.models.smolvlm.tokenizer import Prompt as Prompt
