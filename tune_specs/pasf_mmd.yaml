description: PA-SF's two coefficients, on each task.
algo: {name: pasf}
env: {scene: paper}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  algo.alpha_mmd: [0, 100, 200, 1000]
  algo.alpha_diff: [0, 0.04, 0.1, 1]
  seed: [100, 101, 102]  # Apart from the seeds that results are reported on.
