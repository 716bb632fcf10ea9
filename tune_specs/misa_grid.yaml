description: MISA's learning rate and reward weight.
algo: {name: misa}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  algo.lr: [1.0e-3, 1.0e-5]
  algo.reward_weight: [0.5, 1, 2]
  seed: [100, 101, 102]  # Apart from the seeds that results are reported on.
