# The same model and schedules without a teacher. Plain XE takes the teacher's epochs.
extends: guided.yaml
order: [teacher, xe, scst]
stages:
  teacher: {objective: xe, monitor: loss}
  xe: {objective: xe}
  scst: {objective: policy_gradient}
