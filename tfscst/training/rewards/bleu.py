# FORWARD
from tfscst.training.rewards.bleu_rouge import Bleu as Bleu  # noqa: E402, F401, I001
