seed: 0
data:
  path: /example/colours
  images: null
  features: null
  image_column: null
  caption_column: null
  split_column: null
  sheet: null
  group_by: null
  required: false
  limit: null
  caption_limit: null
  min_word_count: 5
encoder:
  preset: builtin:random
  image_size: 32
  layers: last
  grid: 2
decoder:
  kind: fc
  units: 6
  dropout: 0.1
  standardize: true
  word_prior: true
  max_length: 6
init_from: null
order:
- teacher
- transformation
- xe
- scst
stages:
  xe:
    epochs: 8
    batch_size: 4
    micro_batches: 1
    learning_rate: 0.03
    decay:
      factor: 0.8
      every: 3
    clip_value: 0.1
    average_epochs: 0.0
    monitor: auto
    validation_beam: 1
    patience: null
    captions_per_image: 5
    scheduled_sampling:
      increase: 0.05
      every: 2
      limit: 0.25
      feed: sample
    objective: guided_xe
    guidance: 0.03
  scst:
    epochs: 2
    batch_size: 4
    micro_batches: 1
    learning_rate: 0.001
    decay:
      factor: 1.0
      every: 3
    clip_value: 0.1
    average_epochs: 0.0
    monitor: auto
    validation_beam: 1
    patience: null
    baseline: greedy
    baseline_beam: 2
    lookahead: 1
    curriculum: false
    curriculum_words: 1
    samples: 3
    temperature: 1.0
    reward:
      cider: 1.0
    reward_eos: true
    bleu_smoothing: false
    variance_batches: 0
    objective: guided_policy_gradient
    guidance: 0.05
  teacher:
    epochs: 3
    batch_size: 4
    micro_batches: 1
    learning_rate: 0.01
    decay:
      factor: 0.8
      every: 3
    clip_value: 0.1
    average_epochs: 0.0
    monitor: loss
    validation_beam: 1
    patience: 3
    captions_per_image: 5
    scheduled_sampling:
      increase: 0.0
      every: 5
      limit: 0.25
      feed: sample
    objective: teacher
  transformation:
    epochs: 2
    batch_size: 4
    micro_batches: 1
    learning_rate: 0.005
    decay:
      factor: 1.0
      every: 3
    clip_value: 0.1
    average_epochs: 0.0
    monitor: loss
    validation_beam: 1
    patience: 3
    objective: transformation
distribute: auto
cpu_replicas: 1
precision: float32
checkpoint_minutes: 10.0
cache_dir: /example/cache
log_every: 1
