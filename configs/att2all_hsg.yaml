# For studying Hidden State Guidance, with Att2all.
#
# Its stages are the teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/att2all_hsg.yaml --data PATH
extends: hsg.yaml
decoder: {kind: att2all}
stages:
  scst:
    decay: {factor: 0.8, every: 3}
