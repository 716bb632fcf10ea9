# The range is the paper's; the heights within it are our choice.
description: TASID on the lava crossing, by the map's height.
algo: {name: tasid}
env: {name: lava}
preset: paper
grid:
  env.height: [10, 20, 40, 60, 80, 100]
  seed: [0, 1, 2, 3, 4]
