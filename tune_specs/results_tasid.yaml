description: Our results for TASID and TASID-EM, on the lock and lava.
grid:
  - env.name: lock
    seed: [0, 1, 2, 3, 4]
    cases:
      - {algo.name: tasid-em, env.horizon: [5, 10, 15, 20, 25, 40], stop.episodes: 128}
      - {algo.name: tasid, env.horizon: [5, 10, 15, 20, 25, 40]}
      - {algo.name: tasid, env.horizon: 10, algo.n_d: [1000, 10000]}  # 2500 is the preset's.
      - {algo.name: tasid, env.horizon: 40, algo.n_d: [1000, 2500, 10000]}
  - env.name: lava
    algo.name: tasid-em
    seed: [0, 1, 2, 3, 4]
    cases:
      - env.eta: [0.1, 0.2, 0.3, 0.4, 0.5]
      - env.height: [10, 20, 40, 60, 80, 100]
  - {env.name: lava, algo.name: tasid, seed: [0, 1, 2]}
