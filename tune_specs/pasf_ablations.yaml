description: PA-SF whole, without D, and without MD.
algo: {name: pasf}
env: {scene: paper}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  cases:
    - {}
    - {algo.alpha_diff: 0}                     # Without D.
    - {algo.alpha_diff: 0, algo.alpha_mmd: 0}  # Without MD.
  seed: [0, 1, 2, 3, 4, 5, 6]
