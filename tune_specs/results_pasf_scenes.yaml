description: Our results for PA-SF and Skew-Fit in the paper's scenes.
env: {scene: paper}
grid:
  - seed: [0, 1, 2]
    env.name: [reach, door, push, pickup]
    cases:
      - algo.name: [pasf, skewfit]
      - {algo.name: pasf, algo.alpha_diff: 0, algo.alpha_mmd: 0}
  - {seed: [0, 1, 2], env.name: reach, algo.name: pasf, algo.alpha_diff: 1, algo.alpha_mmd: [0, 1000]}
