description: TASID on the lava crossing, by the chance of a slip.
algo: {name: tasid}
env: {name: lava}
preset: paper
grid:
  env.eta: [0.1, 0.2, 0.3, 0.4, 0.5]
  seed: [0, 1, 2, 3, 4]
