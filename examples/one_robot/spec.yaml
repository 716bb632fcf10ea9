algo: {name: pasf-grounded}
env: {name: "arm:Arm", instances: 1}
stop: {env_steps: 10000}
