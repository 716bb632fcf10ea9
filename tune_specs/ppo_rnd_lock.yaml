description: PPO and PPO+RND on the lock, by entropy, bonus and horizon.
algo: {name: ppo-rnd}
env: {name: lock}
preset: paper
grid:
  env.horizon: [5, 10, 15, 20, 25, 40]
  algo.entropy: [0, 0.01, 0.001]
  algo.bonus: [0, 100, 500, 1000, 10000]  # 0 is plain PPO.
  seed: [0, 1, 2, 3, 4]
