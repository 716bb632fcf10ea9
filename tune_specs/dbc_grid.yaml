description: DBC's learning rate and bisimulation weight.
algo: {name: dbc}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  algo.lr: [1.0e-3, 1.0e-4]
  algo.bisimulation_weight: [0.25, 0.5, 1]
  seed: [100, 101, 102]  # Apart from the seeds that results are reported on.
