# FC with Hidden State Guidance: teacher, transformation, guided XE and guided SCST.
#
#   python -m tfscst.fit configs/fc_hsg.yaml --data PATH
extends: hsg.yaml
# Standardised features are so large that the image step drowns the initial state.
decoder: {kind: fc, standardize: false}
