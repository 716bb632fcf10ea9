description: Our results for pasf-grounded through a webcam, on two pucks and in stock scenes.
algo: {name: pasf-grounded}
grid:
  seed: [0, 1, 2]
  cases:
    - {env.name: [reach, push], env.webcam: true, stop.iterations: 1}
    - {env.name: push-two}
    - {env.name: "gymnasium_robotics:FetchReach-v4"}
    - env.name: ["gymnasium_robotics:FetchPush-v4", "gymnasium_robotics:FetchPickAndPlace-v4"]
      stop.env_steps: 75000
    - env.name:
        - push-two
        - gymnasium_robotics:FetchPush-v4
        - gymnasium_robotics:FetchPickAndPlace-v4
      algo.controller: pusher
      stop.env_steps: 150000
    - {env.name: Reacher-v5, env.body: fingertip, env.frames: 2}
    - {env.name: "gymnasium_robotics:PointMaze_Open-v3", env.frames: 2, algo.eval_episodes: 12}
