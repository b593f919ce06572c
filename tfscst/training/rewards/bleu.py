# FORWARD
from tfscst.training.rewards.bleu_rouge import Bleu as Bleu
