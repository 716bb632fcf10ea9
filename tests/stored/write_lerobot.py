"""Write `dot_episodes` with LeRobot's own code, as the folders in lerobot.tar.xz were written.

Run it where `lerobot` is installed: 0.3.3 writes version 2.1, and 0.4.4 version 3.

    python -m tests.stored.write_lerobot FOLDER
"""

import sys

from lerobot.datasets.lerobot_dataset import LeRobotDataset

from tests.envs.dot_logs import HEIGHT, WIDTH, dot_episodes

image = {"shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
pair = {"dtype": "float32", "shape": (2,), "names": ["row", "column"]}
features = {
    "observation.images.front": {"dtype": "video", **image},
    "observation.images.side": {"dtype": "image", **image},
    "observation.state": pair,
    "action": pair,
}
dataset = LeRobotDataset.create("blockrl/dots", 30, features, root=sys.argv[1])
packed = hasattr(dataset, "finalize")
for episode in dot_episodes():
    for picture, place, target in zip(*episode, strict=True):
        values = (picture, picture[::-1].copy(), place, target)
        frame = dict(zip(features, values, strict=True))
        if packed:
            dataset.add_frame({**frame, "task": "play"})
        else:
            dataset.add_frame(frame, "play")
    dataset.save_episode()
if packed:
    dataset.finalize()
