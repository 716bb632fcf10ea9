description: Our results on Reach at the paper's size.
env: {name: reach}
preset: paper
grid:
  seed: [0, 1, 2]
  cases:
    - algo.name: [pasf-grounded, pasf, skewfit]
    - {algo.name: pasf, env.scene: paper}
    - {algo.name: pasf, env.scene: paper, algo.alpha_diff: 0, algo.alpha_mmd: 0}
