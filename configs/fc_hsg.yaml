# For studying Hidden State Guidance, with FC.
#
# Its stages are the teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/fc_hsg.yaml --data PATH
extends: hsg.yaml
decoder: {kind: fc}
