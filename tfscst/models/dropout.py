# FORWARD
from tfscst.models.randomness import Dropout as Dropout
from tfscst.models.randomness import TokenDropout as TokenDropout
from tfscst.models.randomness import takes_dropout as takes_dropout
from tfscst.models.randomness import with_dropout as with_dropout
