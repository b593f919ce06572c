# FORWARD
from tfscst.training.rewards.word_ids import OnScorerWords as OnScorerWords
