# The four stages of Hidden State Guidance (Wu and Mooney 2019), which every *_hsg.yaml shares.
extends: base.yaml
order: [teacher, transformation, xe, scst]
stages:
  teacher:
    objective: teacher
    epochs: 20
    batch_size: 20
    learning_rate: 1e-3
    decay: {factor: 0.8, every: 3}
    scheduled_sampling: {increase: 0}
    patience: 3
  transformation:
    objective: transformation
    epochs: 10
    batch_size: 20
    learning_rate: 5e-4
    patience: 3
  xe: {objective: guided_xe, epochs: 20}
  scst: {objective: guided_policy_gradient}
