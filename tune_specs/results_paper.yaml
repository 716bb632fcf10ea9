description: Our results on Reach at the paper's size.
env: {name: reach}
preset: paper
grid:
  algo.name: [pasf-grounded, pasf, skewfit]
  seed: [0, 1, 2]
