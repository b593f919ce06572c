# FORWARD
from tfscst.training.rewards.word_ids import OnScorerWords as OnScorerWords  # noqa: E402, F401, I001
