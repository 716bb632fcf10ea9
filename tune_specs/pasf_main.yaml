# The preset gives each method the values that the paper chose for each task.
description: PA-SF against every baseline, on each task.
env: {scene: paper}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  cases:
    - algo.name: [pasf, skewfit, skewfit-rad, misa, dbc]
    - {algo.name: skewfit, algo.train_on: test}  # The reference that has seen the test domains.
  seed: [0, 1, 2, 3, 4, 5, 6]
