# For studying Hidden State Guidance, with Up-Down.
#
# Its stages are the teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/updown_hsg.yaml --data PATH
extends: hsg.yaml
decoder: {kind: updown}
