# FORWARD
from tfscst.models.scratch.lstm_decoders import Att2all as Att2all
