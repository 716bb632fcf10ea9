# The paper prints only the values that it chose; this grid spans them.
description: Skew-Fit's latent size, beta, schedule and updates.
algo: {name: skewfit}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  algo.latent_size: [8, 15, 20, 25]
  algo.beta: [15, 20, 40]
  algo.vae_schedule: [1, 2]
  algo.sac_updates: [1200, 2000]
  seed: [100, 101, 102]  # Apart from the seeds that results are reported on.
