# FORWARD
from tfscst.runs.stage_refs import signature as signature
from tfscst.runs.stage_refs import validation_signature as validation_signature
