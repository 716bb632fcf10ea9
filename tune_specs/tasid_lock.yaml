description: TASID on the lock, by episodes a step and horizon.
algo: {name: tasid}
env: {name: lock}
preset: paper
grid:
  env.horizon: [5, 10, 15, 20, 25, 40]
  algo.n_d: [1000, 2500, 10000]
  seed: [0, 1, 2, 3, 4]
