# When the format changes, add an archive beside the old ones. Never remake one.
#   blockrl sweep tests/stored/tiny.yaml --out format-N
#   tar -cJf tests/stored/format-N.tar.xz --owner=0 --group=0 --exclude=ray.log format-N
# format-3-states holds the last two methods, which format-3 lacks. Formats 4 and 5 changed
# pasf-grounded alone, so their archives hold that run and mpc's, whose planner it shares.
description: A tiny run of every method.
preset: smoke
stop: {iterations: 2}
checkpoint: {keep: 1}
resources: {gpus_per_learner: 0}
grid:
  - algo.name: [tasid, tasid-em, ppo, ppo-rnd]
    env: {name: lock, horizon: 4}
  - algo.name: [pasf, pasf-grounded, skewfit, skewfit-rad, misa, dbc]
    algo.diagnostics_every: 0
    env.name: reach
    env.horizon: 4
    env.domains: {train: [train/0, train/1], validation: [], test: [test/0]}
  - algo.name: [mpc, sac-her]
    env: {name: "blockrl.platform.checks.gpu.dots:DotPositions", horizon: 4}
