description: Our results for pasf-grounded through a webcam and on two pucks, and its ablations on Push.
algo: {name: pasf-grounded}
grid:
  seed: [0, 1, 2]
  cases:
    - {env.name: [reach, push], env.webcam: true}
    - {env.name: push-two, stop.env_steps: 150000}
    - {env.name: push, algo.probing: 0}
    - {env.name: push, algo.contact_share: 0}
