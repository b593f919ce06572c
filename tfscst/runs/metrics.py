# FORWARD
from tfscst.runs.folder import read_records as read_records
from tfscst.runs.writer import MetricsLog as MetricsLog
