# FORWARD
from tfscst.runs.contents import EpochCaptions as EpochCaptions
from tfscst.runs.contents import Preview as Preview
from tfscst.runs.contents import RewardedCaption as RewardedCaption
from tfscst.runs.contents import StageEpoch as StageEpoch
from tfscst.runs.contents import ValidationPhoto as ValidationPhoto
