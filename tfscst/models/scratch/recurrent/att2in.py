# FORWARD
from tfscst.models.scratch.lstm_decoders import Att2in as Att2in
