"""Reinforcement learning that transfers to unseen domains, on Ray.

Importing this package registers its Gymnasium ids, and loads neither Ray nor torch.
"""

from pathlib import Path

# A checkout without symlinks has text files where the sub-packages should be.
if not (Path(__file__).parent / "platform").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

from blockrl.envs.registry import register_gymnasium_ids

__version__ = "0.1.0"

register_gymnasium_ids()
