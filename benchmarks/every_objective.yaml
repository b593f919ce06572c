# Five steps of each objective on a few of the demo's scenes, with dropout, clipping and
# averaging. 19 images leave the last batch uneven.
extends: base.yaml
data: {path: "builtin:demo", limit: 19}
encoder: {preset: "builtin:random", image_size: 32, grid: 2}
decoder: {kind: att2all, units: 16, standardize: true, max_length: 8}
log_every: 1
order: [teacher, transformation, guided_xe, guided_scst, xe, scst]
stages:
  teacher: &five_steps
    objective: teacher
    epochs: 1
    batch_size: 4
    learning_rate: 1e-3
    average_epochs: 1
  transformation: {<<: *five_steps, objective: transformation}
  guided_xe: {<<: *five_steps, objective: guided_xe, guidance: 0.3}
  # Where a gradient cancels to near zero, Adam's first step multiplies its rounding error by 3e5
  # times the rate. Policy gradients round by about 1e-7, and replicas must agree within 1e-5.
  guided_scst:
    {<<: *five_steps, objective: guided_policy_gradient, guidance: 0.05, learning_rate: 2e-4}
  xe: {<<: *five_steps, objective: xe}
  scst: {<<: *five_steps, objective: policy_gradient, learning_rate: 2e-4}
