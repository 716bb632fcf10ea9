# The paper runs this on the best setting of ppo_rnd_lock. Name that sweep's folder:
#   blockrl sweep ppo_dr_lock sweep.tuned_by=runs/ppo_rnd_lock
# Without it, entropy and bonus are the preset's. algo.bonus=0 gives PPO+DR.
description: PPO+RND after domain-randomised pretraining, by EPOpt's share.
algo: {name: ppo-rnd, pretraining_episodes: 500000}
env: {name: lock}
preset: paper
presets:
  smoke: {algo.pretraining_episodes: 12}
grid:
  env.horizon: [5, 10, 15, 20, 25, 40]
  algo.epopt: [0.1, 0.2, 0.5, 1]
  seed: [0, 1, 2, 3, 4]
