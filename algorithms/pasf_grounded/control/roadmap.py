"""Shortest routes through the latents of states that have been visited.

Those lie on a curved surface. The straight gap to a distant goal can stand at right angles to it,
or point the long way round, and a controller that follows that gap then comes to rest.
"""

import torch
from torch import Tensor

_NEAREST = 10
_LEG = 0.7
"""How far along a route its first waypoint may lie."""
_LEANING = 0.5
"""Under 1, so that of the places on a route the furthest is the waypoint."""
_MOST_URGENT = 3.0


class Roadmap:
    """Joins each place to its nearest.

    Args:
        places: [places, latents].
    """

    def __init__(self, places: Tensor) -> None:
        # Imported here: it is slow to load, and only a learner that fits a servo needs it.
        from scipy.sparse.csgraph import dijkstra

        gaps = torch.cdist(places, places)
        lengths, nearest = gaps.topk(min(1 + _NEAREST, len(places)), largest=False)
        roads = torch.zeros_like(gaps).scatter_(1, nearest, lengths + 1e-6)
        routes = torch.from_numpy(dijkstra(roads.cpu().numpy(), directed=False)).to(gaps)
        waypoints = []
        for own in routes:
            (near,) = torch.where(own <= _LEG)
            waypoints.append(near[(routes[near] + _LEANING * own[near, None]).argmin(0)])
        found, goals = torch.stack(waypoints), torch.arange(len(places), device=places.device)
        first = routes.gather(1, found)
        routed = routes.isfinite() & (first > 0)
        self._places, self._waypoints = places, torch.where(routed, found, goals)
        self._urgency = torch.where(routed, routes / first, 1).clamp(1, _MOST_URGENT)

    def legs(self, here: Tensor, there: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gaps to the first waypoints, and how many times as long the routes are.

        Where no route leads, the gap is the straight one.

        Args:
            here: Rows of the places.
            there: Likewise.
        """
        ahead = self._places[self._waypoints[here, there]]
        return ahead - self._places[here], self._urgency[here, there, None]
