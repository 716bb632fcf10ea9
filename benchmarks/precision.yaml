description: Learning curves of SAC at the paper's size, in float32 and in bfloat16.
algo:
  name: pasf-grounded  # Its latents are precise enough for a small loss to show.
  hidden: [400, 300]
  sac_batch: 1200
  sac_lr: 1.0e-3
  gamma: 0.99
  tau: 1.0e-3
  initial_temperature: 1
  sac_updates: 500
  encoder: keypoints  # With it, SAC alone depends on the precision.
  channels: 24
  pairs: 16
  objects: 1
  longest_gap: 16
  lr: 5.0e-3
  skew_power: -1.0
  hand_updates: 2000
  grounding_updates: 0
  encoder_updates: 0
  eval_every: 1
  progress_episodes: 16
  diagnostics_every: 0
env: {name: reach, domains: {test: []}}
stop: {iterations: 5}
grid:
  algo.precision: [auto, float32]
  seed: [100, 101, 102]
