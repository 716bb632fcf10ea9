description: Our results on Reach, for every method and ablation.
env: {name: reach}
grid:
  - seed: [0, 1, 2]
    cases:
      - algo.name: [pasf-grounded, pasf, skewfit, skewfit-rad, misa, dbc]
      - {algo.name: skewfit, algo.train_on: test}
      - {algo.name: skewfit-rad, algo.augmentation: cutout-color}
      - {algo.name: pasf, algo.alpha_diff: 0}
      - {algo.name: pasf, algo.alpha_diff: 0, algo.alpha_mmd: 0}
      - {algo.name: pasf-grounded, algo.pasted: 0}
      - {algo.name: pasf-grounded, algo.severity: 0}
  - {algo.name: pasf, algo.alpha_mmd: [100, 1000], algo.alpha_diff: [0.1, 1], seed: 0}
