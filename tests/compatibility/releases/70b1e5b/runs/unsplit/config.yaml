seed: 0
data:
  path: /example/unsplit
  images: null
  features: null
  image_column: null
  caption_column: null
  split_column: null
  encoding: null
  token_cells: true
  sheet: null
  group_by: null
  required: false
  limit: null
  limit_by: hash
  caption_limit: null
  min_word_count: 5
more_data: []
encoder:
  preset: builtin:random
  image_size: 32
  layers: last
  grid: 2
  precision: float32
  augment: false
  views: 8
  pixel_range: null
  pixel_rules: 2
decoder:
  kind: fc
  units: 6
  dropout: 0.1
  standardize: true
  feature_scale: 1.0
  word_prior: true
  global_feature: false
  drop_attended: false
  max_length: 6
decoding:
  beam: 1
  beam_groups: 1
  group_penalty: 1
  length_penalty: 0
  sample: 0
  temperature: 1
  top_p: 1
  seed: 0
  no_repeat: 0
  min_length: 0
  finish_phrases: false
init_from: null
order:
- xe
- scst
stages:
  xe:
    epochs: 8
    batch_size: 4
    micro_batches: 1
    steps_per_execution: 1
    learning_rate: 0.03
    warmup_steps: 0
    schedule: steps
    decay:
      factor: 0.8
      every: 3
    weight_decay: 0
    clip_value: 0.1
    clip_norm: null
    average_epochs: 0
    monitor: auto
    validation_beam: 1
    validation_loss_images: null
    keep_start: false
    patience: null
    captions_per_image: 5
    label_smoothing: 0
    scheduled_sampling:
      increase: 0.05
      every: 2
      limit: 0.25
      feed: sample
    objective: xe
  scst:
    epochs: 2
    batch_size: 4
    micro_batches: 1
    steps_per_execution: 1
    learning_rate: 0.001
    warmup_steps: 0
    schedule: steps
    decay:
      factor: 1.0
      every: 3
    weight_decay: 0
    clip_value: 0.1
    clip_norm: null
    average_epochs: 0
    monitor: auto
    validation_beam: 1
    validation_loss_images: null
    keep_start: false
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
    kl: 0
    scale_advantage: false
    updates: 1
    ratio_clip: 0.2
    variance_batches: 0
    objective: policy_gradient
distribute: auto
cpu_replicas: 1
precision: float32
checkpoint_minutes: 10
cache_dir: /example/cache
log_every: 1
