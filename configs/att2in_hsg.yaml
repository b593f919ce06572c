# For studying Hidden State Guidance, with Att2in.
#
# Its stages are the teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/att2in_hsg.yaml --data PATH
extends: hsg.yaml
decoder: {kind: att2in}
