# FORWARD
from tfscst.text.metrics.scorer import interval as interval
from tfscst.text.metrics.scorer import interval_of_mean as interval_of_mean
from tfscst.text.metrics.scorer import resampled_means as resampled_means
