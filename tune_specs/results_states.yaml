description: The learned model and planner on Fetch, from states.
algo: {name: mpc}
grid:
  env.name: [gymnasium_robotics:FetchPush-v4, gymnasium_robotics:FetchPickAndPlace-v4]
  seed: [0, 1, 2]
