description: Our results on Door, Push and Pickup.
grid:
  env.name: [door, push, pickup]
  cases:
    - {algo.name: pasf-grounded, seed: [0, 1, 2]}
    - {algo.name: [pasf, skewfit, skewfit-rad, misa, dbc], seed: 0}
    - {algo.name: skewfit, algo.train_on: test, seed: 0}
