# FORWARD
from tfscst.models.decoding.beam import force_prefix as force_prefix
from tfscst.models.decoding.loop import FREE as FREE
from tfscst.models.decoding.loop import LogitProcessor as LogitProcessor
