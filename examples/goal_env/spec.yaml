algo: {name: pasf-grounded}
env:
  name: "goal_reacher:GoalReacher"
  horizon: 30
  domains:  # Each entry is keyword arguments for GoalReacher.
    train: [{floor: white}, {floor: gold}, {floor: tomato}]
    validation: [{floor: tan}]
    test: [{floor: silver}, {floor: orchid}]
