"""Frames of a video by their times, with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from blockrl.envs.errors import InputError


def frame_times(path: Path) -> NDArray[np.float64]:
    """Return the second of every frame that is whole, in order. Nothing is decoded."""
    with _opened(path) as (container, stream):
        whole = (p.pts for p in container.demux(stream) if p.size and not p.is_corrupt)
        return np.sort(np.fromiter(whole, np.float64)) * float(stream.time_base)


def frames(path: Path, first: float, count: int, period: float) -> Iterator[NDArray[Any]]:
    """Yield so many frames as RGB, from the one at the second `first` on."""
    with _opened(path) as (container, stream):
        container.seek(int(first / stream.time_base), stream=stream)
        for frame in container.decode(stream):
            if frame.time > first - period / 2:
                yield frame.to_ndarray(format="rgb24")
                if not (count := count - 1):
                    return
    raise InputError(f"the video {path} ends {count} frames too soon")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    try:
        with av.open(str(path), format="mp4") as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            yield container, stream
    except (av.FFmpegError, IndexError) as error:
        cause = getattr(error, "strerror", "It has no pictures")
        raise InputError(f"the video {path} is missing, cut short or damaged ({cause})") from None
