# FORWARD
from tfscst.training.rewards.bleu_rouge import RougeL as RougeL  # noqa: E402, F401, I001
