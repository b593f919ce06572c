# FORWARD
from tfscst.models.decoding.rollout import Sampler as Sampler
from tfscst.models.decoding.rollout import most_probable as most_probable
from tfscst.models.decoding.rollout import random_sampler as random_sampler
from tfscst.models.decoding.rollout import sample as sample
from tfscst.models.decoding.rollout import with_greedy_row as with_greedy_row
