description: Our results for TASID and TASID-EM, on the lock, lava and MiniGrid.
grid:
  - env.name: lock
    seed: [0, 1, 2, 3, 4]
    cases:
      - {algo.name: tasid-em, env.horizon: [5, 10, 15, 20, 25, 40], stop.episodes: 128}
      - {algo.name: tasid-em, algo.eta: auto, env.horizon: [10, 40], env.eta: [0.1, 0.3, 0.5]}
      - {algo.name: tasid-em, env.horizon: 40, env.distractors: 20}
      - {algo.name: tasid-em, env.horizon: 40, env.shuffle_codes: true}
      - {algo.name: tasid, env.horizon: [5, 10, 15, 20, 25, 40]}
  - env.name: lava
    algo.name: tasid-em
    algo.eta: auto
    cases:
      - {env.eta: [0.1, 0.2, 0.3, 0.4, 0.5], seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
      - {env.height: [10, 20, 40, 60, 80, 100], seed: [0, 1, 2]}
  - env.name: lava
    algo.name: tasid
    seed: [0, 1, 2]
    cases:
      - env.eta: [0.1, 0.2, 0.3, 0.4, 0.5]
      - {env.eta: [0.4, 0.5], algo.n_d: 11900, algo.max_transitions: 4500}
  - algo.name: tasid-em
    env.name:
      - minigrid:MiniGrid-DoorKey-6x6-v0
      - minigrid:MiniGrid-LavaGapS7-v0
      - minigrid:MiniGrid-LavaCrossingS9N1-v0
      - minigrid:MiniGrid-Empty-Random-6x6-v0
      - minigrid:MiniGrid-DistShift1-v0
    seed: [0, 1, 2]
