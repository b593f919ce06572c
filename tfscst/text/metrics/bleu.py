# FORWARD
from tfscst.text.metrics.ngrams import SMALL as SMALL
from tfscst.text.metrics.ngrams import TINY as TINY
from tfscst.text.metrics.ngrams import corpus_bleus as corpus_bleus
