# FORWARD
from tfscst.text.vocabulary import WordCounts as WordCounts
