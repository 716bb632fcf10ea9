"""Frames of a video by their times, with PyAV."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
from numpy.typing import NDArray

from blockrl.envs.common.errors import InputError


class Videos:
    """Keeps the last few files open, since opening one reads the index of all its episodes."""

    def __init__(self) -> None:
        self._open = functools.lru_cache(maxsize=8)(_open)

    def frames(
        self, path: Path, times: Iterable[float], tolerance: float
    ) -> Iterator[NDArray[Any]]:
        """Yield the frame at each of some rising times, in seconds from the start, as RGB."""
        try:
            container, decoded = self._open(path), None
            stream = container.streams.video[0]
            for time in times:
                at = time + float((stream.start_time or 0) * stream.time_base)
                if decoded is None:
                    container.seek(int((at + tolerance) / stream.time_base), stream=stream)
                    decoded = container.decode(stream)
                frame = next((frame for frame in decoded if frame.time > at - tolerance), None)
                if frame is None or frame.time > at + tolerance or frame.is_corrupt:
                    raise InputError(f"the video {path} has no whole frame at {time:.3f} s")
                yield frame.to_ndarray(format="rgb24")
        except (av.FFmpegError, IndexError) as error:
            cause = getattr(error, "strerror", "It has no pictures")
            raise InputError(
                f"the video {path} is missing, cut short or damaged ({cause})"
            ) from None


def _open(path: Path) -> Any:
    container = av.open(str(path), format="mp4")
    stream = container.streams.video[0]
    stream.thread_count = 1
    # By default a decoder paints over a damaged frame, and says nothing.
    stream.codec_context.options = {"err_detect": "explode"}
    return container
