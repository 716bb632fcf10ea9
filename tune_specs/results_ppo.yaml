# Entropy and bonus come from:
#   blockrl sweep ppo_rnd_lock preset=cpu env.horizon=5 'seed=[100,101,102]' \
#     algo.solved_evaluations=10 stop.episodes=50000
description: Our results for the PPO baselines on the lock, each run until it is solved.
algo: {solved_evaluations: 10}
env: {name: lock}
grid:
  - env.horizon: [5, 10]
    algo.name: [ppo, ppo-rnd]
    algo.pretraining_episodes: [0, 500000]
    seed: [0, 1, 2]
  - {env.horizon: 40, algo.name: ppo-rnd, seed: 0}
