# FORWARD
from tfscst.models.scratch.lstm_decoders import UpDown as UpDown
