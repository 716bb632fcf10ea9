"""From an environment's own observations to the small arrays that learners keep."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from blockrl.envs.common.adapter import refuse_whole_result
from blockrl.envs.common.errors import InputError

MAX_CATEGORIES = 20_000
# Anything narrower is read as a table of numbers.
_MIN_IMAGE_SIDE = 8
# In larger blocks, rounding to a byte could hide a change in one pixel.
_MAX_BYTE_BLOCK = 16
_ROUNDING = 1e-5


@dataclass(frozen=True)
class ObservationSpec:
    """An observation space, in values that JSON can hold."""

    kind: Literal["vector", "image", "categories"]
    shape: tuple[int, ...]
    dtype: str
    lows: tuple[int, ...] = ()
    """For categories: each entry's first value."""
    counts: tuple[int, ...] = ()
    """For categories: each entry's number of values."""
    parts: tuple[tuple[Any, "ObservationSpec"], ...] = ()
    """For a `Dict` or a `Tuple`: the keys that are read. Several are joined into one vector."""
    dropped: tuple[str, ...] = ()
    """The keys that are not."""

    @classmethod
    def of(cls, space: spaces.Space[Any]) -> Self:
        """Describe a Gymnasium space, or raise `InputError`."""
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            shape = tuple(map(int, space.shape))
            wide = len(shape) > 1 and min(_image_layout(shape)[1:3]) >= _MIN_IMAGE_SIDE
            return cls("image" if wide else "vector", shape, str(space.dtype))
        if isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
            space = spaces.MultiDiscrete([s.n for s in space], start=[s.start for s in space])
        if isinstance(space, spaces.Dict | spaces.Tuple) and _has_numbers(space):
            return cls._of_parts(dict(_items(space)))
        if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            raise InputError(
                f"The observation space is a {type(space).__name__}, with no array or number of a "
                "fixed shape. Make one of it with gymnasium.wrappers.TransformObservation."
            )
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        if sum(counts) > MAX_CATEGORIES:
            raise InputError(
                f"The observation space has {sum(counts):,} categories, past the limit of "
                f"{MAX_CATEGORIES:,}. Split the number into its parts, as a MultiDiscrete."
            )
        lows = tuple(np.ravel(space.start).tolist())
        return cls("categories", space.shape or (), "int64", lows, tuple(counts))

    @classmethod
    def _of_parts(cls, items: dict[Any, spaces.Space[Any]]) -> Self:
        """Take the first image, or else every number."""
        parts = [(key, cls.of(space)) for key, space in items.items() if _has_numbers(space)]
        parts = [part for part in parts if part[1].kind == "image"][:1] or parts
        dropped = [str(key) for key in items if key not in dict(parts)]
        dropped += [f"{key}.{below}" for key, part in parts for below in part.dropped]
        size = sum(Preprocessor(part, 1).shape[0] for _, part in parts)
        whole = parts[0][1] if len(parts) == 1 else cls("vector", (size,), "float32")
        return replace(whole, parts=tuple(parts), dropped=tuple(dropped))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Undo `to_json`."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
        }
        fields["parts"] = tuple((key, cls.from_json(part)) for key, part in fields.get("parts", ()))
        return cls(**fields)

    def space(self) -> spaces.Space[Any]:
        """Return the space. An array's bounds are those of its type."""
        if self.kind == "categories":
            if not self.shape:
                return spaces.Discrete(self.counts[0], start=self.lows[0])
            counts, lows = np.reshape(self.counts, self.shape), np.reshape(self.lows, self.shape)
            return spaces.MultiDiscrete(counts, start=lows)
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu":
            return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, self.shape, dtype.type)
        low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
        return spaces.Box(low, high, self.shape, dtype.type)

    def checked(self, observation: Any) -> NDArray[Any]:
        """Return one observation as an array of this type, or raise `InputError`."""
        if self.parts:
            return self._joined(observation)
        refuse_whole_result(observation)
        try:
            array = np.asarray(observation)
        except ValueError:
            array = np.array(None)
        if array.shape != self.shape or array.dtype.kind not in "biuf":
            fault = f"has shape {array.shape} and type {array.dtype}"
        elif array.dtype.kind == "f" and not np.isfinite(array).all():
            fault = "holds NaN or infinity"
        elif self.kind == "categories" and not self._has_categories(array):
            fault = f"is {array}"
        elif array.dtype.kind == "f" and np.dtype(self.dtype).kind != "f" and (array % 1).any():
            fault = "holds fractions"
        elif (cast := array.astype(self.dtype, copy=False)) is array or _same(cast, array):
            return cast
        else:
            fault = f"is {array.dtype} from {array.min()} to {array.max()}"
        raise InputError(
            f"An observation {fault}, which does not fit {self.space()}. Give one observation "
            "at a time, as the environment's observation_space describes it."
        )

    def to_json(self) -> dict[str, Any]:
        """Return the fields as plain JSON."""
        values = {**vars(self), "parts": [[key, part.to_json()] for key, part in self.parts]}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if self.parts or name not in ("parts", "dropped")
        }

    def _joined(self, observation: Any) -> NDArray[Any]:
        keys = [key for key, _ in self.parts]
        if isinstance(keys[0], str):
            refuse_whole_result(observation)
        try:
            arrays = [part.checked(observation[key]) for key, part in self.parts]
        except (LookupError, TypeError):
            raise InputError(
                f"An observation lacks one of {keys}. Give it as the environment does."
            ) from None
        if len(arrays) == 1:
            return arrays[0]
        pairs = zip(self.parts, arrays, strict=True)
        return np.concatenate([Preprocessor(part, 1)(array[None])[0] for (_, part), array in pairs])

    def _has_categories(self, array: NDArray[Any]) -> bool:
        ranges = zip(array.ravel().tolist(), self.lows, self.counts, strict=True)
        return all(0 <= value - low < count for value, low, count in ranges)


class Bounds:
    """The ranges that a space declares for the parts of an observation that `spec` reads."""

    def __init__(self, space: Any, spec: ObservationSpec) -> None:
        self._limits: tuple[NDArray[Any], NDArray[Any]] | None = None
        self._parts = [(key, Bounds(space[key], part)) for key, part in spec.parts]
        if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
            # Rounding may carry a value just past its bound.
            low, high = space.low.astype(np.float64), space.high.astype(np.float64)
            sizes = np.nan_to_num(np.abs([low, high]), posinf=0).max(axis=0)
            self._limits = low - _ROUNDING * sizes, high + _ROUNDING * sizes
        elif isinstance(space, spaces.Box):
            self._limits = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            self._limits = np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)

    def check(self, observation: Any) -> None:
        """Raise `InputError` if an observation of the right shape and type is out of range."""
        for key, part in self._parts:
            part.check(observation[key])
        if self._limits is None:
            return
        array, (low, high) = np.asarray(observation), self._limits
        if (outside := (array < low) | (array > high)).any():
            at = tuple(np.argwhere(outside)[0].tolist())
            raise InputError(
                f"An observation holds {array[at]:g} at {list(at)}, outside the range from "
                f"{low[at]:.4g} to {high[at]:.4g} that the observation_space declares there. "
                "Correct the observation or its unit, or widen the space."
            )


class Preprocessor:
    """Makes batches of observations ready for a network.

    Vectors are flattened, categories become one-hot vectors, and images become
    [height, width, channels], averaged over blocks until neither side passes `image_size`.
    Images of bytes stay bytes unless the blocks are large; all else is float32.

    Attributes:
        shape: Of one shrunk observation.
        dtype: Of shrunk observations.
        offsets: What to add to each category's value to find its place in the one-hot vector.
        layout: An image as [leading channels, height, width, trailing channels].
        block: The height and width that become one pixel.
    """

    def __init__(self, spec: ObservationSpec, image_size: int) -> None:
        self.spec, self.image_size = spec, image_size
        self.dtype: np.dtype[Any] = np.dtype(np.float32)
        self.shape: tuple[int, ...] = (sum(spec.counts) or math.prod(spec.shape),)
        self.offsets = np.cumsum((0, *spec.counts))[:-1] - np.array(spec.lows, dtype=np.int64)
        if spec.kind == "image":
            self.layout = leading, height, width, trailing = _image_layout(spec.shape)
            self.block = down, across = -(-height // image_size), -(-width // image_size)
            self.shape = (-(-height // down), -(-width // across), leading * trailing)
            if spec.dtype == "uint8" and down * across <= _MAX_BYTE_BLOCK:
                self.dtype = np.dtype(np.uint8)

    @property
    def nbytes(self) -> int:
        """The size of one shrunk observation."""
        return math.prod(self.shape) * self.dtype.itemsize

    def __call__(self, observations: NDArray[Any]) -> NDArray[Any]:
        """Return [batch, *shape], given [batch, *spec.shape]. It may be a view."""
        count = len(observations)
        if self.spec.kind == "image":
            return self._shrink(observations.reshape(count, *self.layout))
        flat = observations.reshape(count, math.prod(self.spec.shape))
        if self.spec.kind == "vector":
            return flat.astype(np.float32, copy=False)
        hot = np.zeros((count, *self.shape), dtype=np.float32)
        hot[np.arange(count)[:, None], flat + self.offsets] = 1
        return hot

    def _shrink(self, images: NDArray[Any]) -> NDArray[Any]:
        down, across = self.block
        area = down * across
        if area > 1:
            small = self.spec.dtype == "uint8" and area <= 256
            images = _block_sums(images, down, across, np.uint16 if small else np.float32)
            images = (
                (images + area // 2) // area if self.dtype == "u1" else images / np.float32(area)
            )
        channels_last = images.transpose(0, 2, 3, 1, 4).reshape(len(images), *self.shape)
        return channels_last.astype(self.dtype, copy=False)


def _items(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, spaces.Space[Any]]]:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def _has_numbers(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(_has_numbers(part) for _, part in _items(space))
    return isinstance(
        space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete
    )


def _same(cast: NDArray[Any], array: NDArray[Any]) -> bool:
    """Whether no value has wrapped round or overflowed."""
    return bool((np.isfinite(cast) if cast.dtype.kind == "f" else cast == array).all())


def _image_layout(shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Take the two widest neighbouring axes as height and width, and the rest as channels."""
    axis = max(range(len(shape) - 1), key=lambda i: (min(shape[i : i + 2]), i))
    return math.prod(shape[:axis]), shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :])


def _block_sums(images: NDArray[Any], down: int, across: int, dtype: type) -> NDArray[Any]:
    """Sum [batch, leading, height, width, trailing] over blocks. Those at the edge may be cut."""
    bands: NDArray[Any] = images[:, :, ::down].astype(dtype)
    for offset in range(1, down):
        rows = images[:, :, offset::down]
        bands[:, :, : rows.shape[2]] += rows
    # Summing at every column and then dropping most is faster: the runs stay contiguous.
    sums = bands.copy()
    for offset in range(1, across):
        sums[:, :, :, :-offset] += bands[:, :, :, offset:]
    return sums.take(np.arange(0, sums.shape[3], across), axis=3)
