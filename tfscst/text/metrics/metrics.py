# FORWARD
from tfscst.text.metrics.scorer import Scorer as Scorer
from tfscst.text.metrics.scorer import ScoresByImage as ScoresByImage
