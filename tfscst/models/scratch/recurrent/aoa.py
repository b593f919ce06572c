# FORWARD
from tfscst.models.scratch.lstm_decoders import AoA as AoA
