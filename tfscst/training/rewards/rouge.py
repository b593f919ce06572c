# FORWARD
from tfscst.training.rewards.bleu_rouge import RougeL as RougeL
