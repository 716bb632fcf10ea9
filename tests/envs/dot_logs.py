"""Episodes of a square that is sent to one position after another, as by a leader arm."""

import numpy as np

HEIGHT, WIDTH = 64, 96
FRAMES = (9, 31, 14)


def draw(place):
    image = np.full((HEIGHT, WIDTH, 3), (40, 90, 140), np.uint8)
    row, column = place.astype(int)
    image[row - 6 : row + 6, column - 6 : column + 6] = 230
    return image


def dot_episodes():
    """Return each episode's pictures, places and targets. A target is the next frame's place."""
    rng, episodes = np.random.RandomState(0), []
    for count in FRAMES:
        moves = rng.choice([-5, -3, 3, 5], (count + 1, 2))
        places = np.float32(np.abs((moves.cumsum(0) + 20) % 80 - 40) + 10)
        episodes.append((np.array(list(map(draw, places[:-1]))), places[:-1], places[1:]))
    return episodes
