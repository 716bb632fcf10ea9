description: Our results on Door, Push and Pickup.
grid:
  env.name: [door, push, pickup]
  seed: [0, 1, 2]
  cases:
    - algo.name: [pasf-grounded, pasf, skewfit, skewfit-rad, misa, dbc]
    - {algo.name: skewfit, algo.train_on: test}
    - {algo.name: skewfit-rad, algo.augmentation: cutout-color}
