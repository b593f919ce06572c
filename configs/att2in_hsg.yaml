# Att2in with Hidden State Guidance: teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/att2in_hsg.yaml --data PATH
extends: hsg.yaml
decoder: {kind: att2in}
