description: Skew-Fit with each of RAD's augmentations.
algo: {name: skewfit-rad}
preset: paper
grid:
  env.name: [reach, door, push, pickup]
  algo.augmentation: [crop, cutout-color, color-jitter, grayscale]
  seed: [100, 101, 102]  # Apart from the seeds that results are reported on.
