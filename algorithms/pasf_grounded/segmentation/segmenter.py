"""Tell objects from the robot by what they do: they stay where they are when the hand goes away.

That shows only in some pixels of some frames. A small network learns from those what scenery, robot
and objects look like. It cannot tell where in the picture it is, so it then finds them anywhere.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from blockrl.algorithms.pasf_grounded.perception.losses import evenly

SCENERY, ROBOT, OBJECT, UNKNOWN = range(4)

_ALIKE = 40
"""Levels, of 255, within which two pixels of cutouts are taken to show the same."""
_COMPARED = 16
_CLEAR = 25
_CHANNELS = 12
_DOMAINS = 4
_FEWEST_EPISODES = 5
_FILLED = 0.6
_LEAST_LEFT = 0.2


def evidence(
    cutouts: Tensor, hands: Tensor, episodes: Tensor, states: Tensor, generator: Generator
) -> Tensor:
    """Return what each pixel of some states is shown to be, or `UNKNOWN`.

    An object looks the same in its own episode while the hand is far away, and not in other
    episodes while the hand is here. The robot does the opposite.

    Args:
        cutouts: Of all states, [states, height, size, 4].
        hands: Their latents.
        episodes: Equal within an episode.
        states: The indices of those to judge.
        generator: On their device.
    """
    gaps, own = torch.cdist(hands[states], hands), episodes[states, None] == episodes
    count = min(_COMPARED, len(hands))
    # Noise spreads both sets over the episodes and the steps that qualify.
    luck = 1 + torch.rand(gaps.shape, generator=generator, device=gaps.device)
    near = (gaps * luck).masked_fill_(own, torch.inf).topk(count, largest=False).indices
    far = (gaps * luck**2 * own).topk(min(count, int(own[0].sum()) // 2)).indices
    anywhere = luck.topk(min(2 * count, len(hands))).indices
    labels = []
    for state, *compared in zip(states, near, far, anywhere, strict=True):
        cutout = cutouts[state].short()
        with_hand, stays, always = (
            ((cutouts[others] - cutout).abs_().amax(-1) < _ALIKE).float().mean(0)
            for others in compared
        )
        label = torch.full_like(stays, UNKNOWN, dtype=torch.uint8)
        label[with_hand > stays + 0.3] = ROBOT
        label[(stays < 0.2) & (always < 0.3)] = ROBOT
        label[(stays > 0.5 + torch.maximum(with_hand, always)) & (cutout[..., 3] > 128)] = OBJECT
        label[(always > 0.8) | (cutout[..., 3] < _CLEAR)] = SCENERY
        labels.append(label)
    return torch.stack(labels)


def uncovered(cutouts: Tensor, seen: Tensor, episodes: Tensor) -> Tensor:
    """Return those pixels of supposed objects that are scenery which an object has uncovered.

    The inside of a cupboard also stays when the hand leaves, and is missing in other episodes. But
    an object's match wanders over the picture, while one frame can show this wherever it ever is.
    If little else is seen, it is all that tells of the object, and none is returned.

    Args:
        cutouts: [states, height, size, 4].
        seen: The supposed objects, [states, height, size].
        episodes: [states], equal within an episode.
    """
    found, left = torch.zeros_like(seen), seen.clone()
    for _ in range(_DOMAINS):
        if not left.any():
            break
        looks = evenly(cutouts[left], 512).float()
        commonest = looks[(torch.cdist(looks, looks, p=torch.inf) < _ALIKE).sum(1).argmax()]
        alike = torch.zeros_like(left)
        alike[left] = (cutouts[left] - commonest).abs().amax(-1) < _ALIKE
        areas = alike.sum((1, 2))
        often = len(episodes[areas > areas.max() / 4].unique()) >= _FEWEST_EPISODES
        if often and areas.max() >= _FILLED * alike.any(0).sum():
            found |= alike
        left &= ~alike
    return found & (found.sum() < (1 - _LEAST_LEFT) * seen.sum())


class Segmenter(nn.Module):
    """Sees five pixels by five of a cutout."""

    def __init__(self) -> None:
        super().__init__()
        self.near = nn.Sequential(
            nn.Conv2d(4, _CHANNELS, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1),
        )
        self.own = nn.Conv2d(4, _CHANNELS, 1)
        self.classes = nn.Conv2d(_CHANNELS, UNKNOWN, 1)

    def forward(self, cutouts: Tensor) -> Tensor:
        """Return logits, [states, classes, height, size]."""
        planes = cutouts.permute(0, 3, 1, 2) / 128
        logits: Tensor = self.classes((self.near(planes) + self.own(4 * planes - 2)).relu_())
        return logits

    def loss(self, cutouts: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Return the cross-entropy on the pixels that are known, with a weight for each class."""
        logits, classes = self(cutouts).float(), labels.long()
        # On a GPU, the library's own mean adds up its weights in any order.
        errors = functional.cross_entropy(
            logits, classes, weights, ignore_index=UNKNOWN, reduction="none"
        )
        return errors.sum() / functional.pad(weights, (0, 1))[classes].sum()
