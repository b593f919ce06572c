# FORWARD
from tfscst.models.scratch.transformer_decoder import Transformer as Transformer
