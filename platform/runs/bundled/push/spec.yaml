format: 5
algo:
  name: pasf-grounded
  module_dir: null
  compile: auto
  cuda_graphs: true
  train_on: train
  warmup_steps: 6000
  warmup_hold: 3
  warmup_tether: 0.0
  epoch_steps: 1800
  replay_frames: 30000
  encoder: null
  encoder_weights: null
  lr: 0.008
  hidden:
  - 128
  - 128
  relative_goal: true
  sac_updates: 1500
  sac_batch: 256
  sac_lr: 0.002
  gamma: 0.9
  tau: 0.02
  initial_temperature: 0.05
  eval_episodes: 48
  ler_states: 256
  eval_every: 4
  progress_episodes: 6
  diagnostics_every: 8
  precision: auto
  aligned_share: 0.3333333333333333
  aligned_length: 50
  aligned_frames: 15000
  skew_power: -0.7
  resampled_goals: 0.4
  future_goals: 0.5
  pasted: 0.85
  severity: 1.0
  metric: auto
  longest_gap: 3
  objects: 2
  lost_above: 0.6
  controller: planner
  probing: 0.25
  model_hidden:
  - 64
  - 64
  members: 3
  model_updates: 300
  model_batch: 64
  unroll: 6
  model_lr: 0.002
  contact_share: 0.5
  plans: 64
  plan_steps: 12
  plan_rounds: 2
  hand_weight: 0.03
  approach_weight: 0.4
  curiosity: 3.0
  channels: 32
  pairs: 24
  hand_updates: 1500
  grounding_updates: 3000
  encoder_updates: 1400
  tuning_lr: 0.001
env:
  name: push
  horizon: 50
  size: 48
  frames: 1
  cameras: []
  proprio: []
  instances: null
  domains:
    train:
    - train/0
    - train/1
    - train/2
    validation:
    - validation/0
    - validation/1
    test:
    - test/0
    - test/1
    - test/2
    - test/3
    - test/4
  webcam: false
  scene: null
preset: cpu
seed: 0
stop:
  episodes: null
  env_steps: 39600
  iterations: null
resources:
  runners: 0
  learners: null
  gpus_per_learner: null
  cpus_per_runner: null
  cpus_per_learner: null
  learner_threads: 1
  custom_per_runner: {}
  custom_per_learner: {}
  wait_for_nodes: false
checkpoint:
  every: null
  keep: 2
