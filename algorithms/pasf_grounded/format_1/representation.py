"""Format 1's representation. It has a latent an action for the hand, then two an object."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from blockrl.algorithms.core.method import Metrics
from blockrl.algorithms.core.policy import Arrays
from blockrl.algorithms.core.updates.objective import Terms
from blockrl.algorithms.goal.encoders import by_camera
from blockrl.algorithms.goal.hindsight import skew_weights
from blockrl.algorithms.goal.keypoints import COLOURS, KeypointEncoder, colour_bins
from blockrl.algorithms.goal.parts import EncoderBatch, Representation
from blockrl.algorithms.goal.trainer import GoalTrainer
from blockrl.algorithms.pasf_grounded import losses
from blockrl.algorithms.pasf_grounded.format_1 import looks, objects
from blockrl.algorithms.pasf_grounded.format_1 import losses as own
from blockrl.algorithms.pasf_grounded.settings import PASFGroundedSettings
from blockrl.algorithms.pasf_grounded.stages import in_stages

_STAGE = 50
"""Updates that share a learning rate, and a stock of looks."""
_SURVEYED = 3000
_CHUNK = 256
_TIME_GAP = 3
_WEIGHTS = {"loss/maps": 0.1, "loss/time": 0.1}


class KeypointRepresentation(Representation[PASFGroundedSettings]):
    """Measures what its assumptions are worth. What to do about that is the caller's choice.

    It learns from aligned frames. A *state* is named by its slot in the first domain.
    """

    def __init__(self, trainer: GoalTrainer) -> None:
        super().__init__(trainer)
        buffer, device, most = self.buffer, self.device, self.settings.objects
        self.axes = len(trainer.task_spec.action_low)
        self.encoder = cast(KeypointEncoder, self.policy.encoder)
        self.outline = nn.Linear(self.settings.channels, 1).to(device)
        weights = [*self.encoder.parameters(), *self.outline.parameters()]
        self.optimizer = trainer.adam((weights, self.settings.lr), name="encoder")
        self.minor = torch.zeros_like(self.latents[0], dtype=torch.bool)
        """The hand's latents, once there is an object."""
        self.masks = self.minor.new_zeros((buffer.aligned_slots, *buffer.frames.shape[1:3]))
        self.places = torch.full((buffer.aligned_slots, most, 2), torch.nan, device=device)
        """The objects' centres in each state: NaN for one that is not to be seen."""
        self.colours = self.minor.new_zeros((most, COLOURS))
        """Each object's colours. It has none until it is found."""
        self.pasting = True
        self._first = buffer.slots - buffer.layout.domains * buffer.aligned_slots
        self._new: list[Tensor] = []

    @classmethod
    def describe_encoder(cls, settings: Any, action_size: int) -> dict[str, Any]:
        """Return the sizes of the keypoints."""
        sizes = settings.model_dump(include={"channels", "objects"})
        return {"encoder": "keypoints", "latent_size": action_size + 2 * settings.objects, **sizes}

    def add(self, slots: Tensor, batch: Arrays) -> None:
        """Encode new episodes, and note the aligned ones."""
        super().add(slots, batch)
        if batch["aligned"] and batch["domain"] == 0:
            self._new.append(slots[:, :-1].flatten())

    def update(self) -> None:
        """Find the foreground of those, now that every domain has stored them."""
        while self._new:
            self._segment(self._new.pop())

    def log_density(self, slots: Tensor) -> Tensor:
        """Return that of the objects alone. Seeking rare hands would wind a free joint round."""
        return losses.log_density(self.latents[slots] * (~self.minor & self.minor.any()))

    def fit_encoder(self, updates: int, peak_lr: float, pasting: bool, summing: bool) -> Metrics:
        """Train the encoder for one cycle of its rate. Stored latents are stale until `refresh`.

        Args:
            updates: How many.
            peak_lr: The cycle's highest rate.
            pasting: Show frames over invented looks.
            summing: The hand's latents measure sums of actions. Otherwise all measure time.
        """
        self.pasting = pasting

        steps = self.buffer.aligned_steps()
        power = self.settings.skew_power * self.trainer.goals.skewed
        # Half of the states are drawn uniformly, and half by their skew weights.
        chances = skew_weights(self.log_density(steps), power) + 1 / len(steps)
        rows = self.trainer.rows(self.settings.pairs)

        def stage(count: int) -> Metrics:
            self.trainer.augmentation.renew()
            drawn = torch.multinomial(chances, count * rows, replacement=True, generator=self.noise)
            states = steps[drawn].view(count, rows)
            turn = torch.zeros(1, dtype=torch.int64, device=self.device)

            def draw() -> Tensor:
                chosen = states.index_select(0, turn)[0]
                turn.add_(1)
                return chosen

            return self.trainer.fit(self.optimizer, self._loss(draw, summing), count)

        return in_stages(self.optimizer, updates, _STAGE, losses.one_cycle(peak_lr), stage)

    def measure_agreement(self) -> tuple[float, float]:
        """Return the foreground's share of what moves, and of all pixels."""
        states, views = self.spread(_SURVEYED // 10), self.buffer.aligned_views
        moving = looks.agreed_motion(views(states), views(states + 1))
        return moving, float(self.foreground(states).float().mean())

    def learn_palette(self) -> None:
        """Tell the encoder which colours the foreground has."""
        self.encoder.palette.copy_(objects.palette(*self._pixels(self.spread(_SURVEYED))))

    def measure_sums(self) -> float:
        """Return how much of the stored hand latents' motion the sums of actions explain."""
        states, gap = self.spread(_SURVEYED), self.settings.longest_gap
        both, actions = self.buffer.draw_pairs(states, gap, self.trainer.common_generator())
        before, after = self.latents[both, : self.axes].chunk(2)
        reckoned = own.dead_reckon(before, actions, own.visited_limits(before))
        return own.explained_motion(after - before, reckoned)

    def find_objects(self) -> int:
        """Look for objects beside the stored hand latents, and return how many there are."""
        states = self.spread(_SURVEYED)
        bins, masks = self._pixels(states)
        parts = objects.colour_parts(bins[masks])
        places = objects.centres(bins, masks, parts)
        next_places = objects.centres(*self._pixels(states + 1), parts)
        hands, episodes = self.latents[states, : self.axes], self.buffer.last[states]
        chosen = objects.choose_objects(places, next_places, hands, episodes, self.settings.objects)

        if count := len(chosen):
            self.minor[: self.axes] = True
            self.colours[:count] = parts[chosen]
            origins, ranges = objects.ranges(places[:, chosen])
            self.encoder.origins[:count], self.encoder.gains[:count] = origins, 1 / ranges
            steps = self.buffer.aligned_steps()
            self._segment(torch.cat([steps, steps + 1]).unique())
        return count

    def use_all_latents(self) -> None:
        """Give up telling the hand from the objects."""
        self.encoder.gains.fill_(1)

    def foreground(self, states: Tensor) -> Tensor:
        """Return the states' masks."""
        return self.masks.index_select(0, states - self._first)

    def spread(self, count: int) -> Tensor:
        """Return states that are evenly spread, at most so many."""
        return losses.evenly(self.buffer.aligned_steps(), count)

    def _pixels(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return colour_bins(self.buffer.frames[states]), self.foreground(states)

    def _segment(self, states: Tensor) -> None:
        for chunk in states.split(_CHUNK):
            self.masks[chunk - self._first] = looks.foreground(self.buffer.aligned_views(chunk))
            self.places[chunk - self._first] = objects.centres(*self._pixels(chunk), self.colours)

    def _loss(
        self, draw: Callable[[], Tensor], summing: bool
    ) -> Callable[[], tuple[Tensor, Terms]]:
        trainer, noise = self.trainer, self.noise
        gap = self.settings.longest_gap if summing else _TIME_GAP

        def loss() -> tuple[Tensor, Terms]:
            both, actions = self.buffer.draw_pairs(draw(), gap, noise)
            shown = trainer.as_frames_or_goals(trainer.augmentation.show(both, noise))
            latents, maps, features = self.encoder.read(shown)
            if summing:
                terms = self._metric_terms(latents, maps, actions, self.places[both - self._first])
            else:
                terms = {"loss/time": losses.time_contrast(*latents.chunk(2))}
            if self.pasting:
                logits, masks = self.outline(features).squeeze(-1), self.foreground(both)
                if self.encoder.cameras > 1:  # One that was blackened shows no outline.
                    masks = masks & shown.any(-1).any(-1, keepdim=True).bool()
                terms["loss/outline"] = own.outline_error(logits, by_camera(masks))
            weighted = [_WEIGHTS.get(name, 1.0) * value for name, value in terms.items()]
            total = torch.stack(weighted).sum()
            return self.with_loss_terms(total, terms, EncoderBatch(both, shown, latents))

        return loss

    def _metric_terms(
        self, latents: Tensor, maps: Tensor, actions: Tensor, places: Tensor
    ) -> Terms:
        (before, after), found = latents[:, : self.axes].chunk(2), latents[:, self.axes :]
        wanted = self.encoder.scale(places)
        return {
            "loss/hand": losses.huber(after - before, losses.STEP * actions.sum(1)).mean(),
            "loss/objects": own.misplacement(found.view(wanted.shape), wanted),
            "loss/maps": losses.map_error(maps, places, self.encoder.grid),
        }
