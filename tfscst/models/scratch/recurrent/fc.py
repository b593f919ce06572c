# FORWARD
from tfscst.models.scratch.lstm_decoders import FC as FC
