"""A trainer's state as JSON and chunks of bytes: no pickle, and no second copy of a buffer.

Chunks are named by their digest, so a store keeps each once and can tell when one is damaged.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from blockrl.envs.common.errors import InputError

CHUNK_BYTES = 4 << 20
_SMALL_BYTES = 256 << 10
_ALIGNMENT = 64
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}

Bytes = NDArray[np.uint8]
Leaf = NDArray[Any] | Tensor


def digest(data: Any) -> str:
    """Return the name of a chunk."""
    return xxhash.xxh3_128_hexdigest(data)


def chunk_names(manifest: dict[str, Any]) -> list[str]:
    """Return the name of every chunk that a manifest needs, once each."""
    return list(dict.fromkeys(name for blob in manifest["blobs"] for name, _ in blob))


def without(manifest: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the manifest of a state less one entry, and less the chunks that only it needs."""
    tree = {"dict": [pair for pair in manifest["tree"]["dict"] if pair[0] != key]}
    used = set(_blobs_in(tree))
    blobs: list[Any] = [blob if at in used else [] for at, blob in enumerate(manifest["blobs"])]
    return {**manifest, "tree": tree, "blobs": blobs}


def _blobs_in(node: Any) -> Iterator[int]:
    if isinstance(node, dict) and "blob" in node:
        yield node["blob"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _blobs_in(child)


def unstorable(value: Any) -> str | None:
    """Return the type of the first thing in a value that would not come back as it is."""
    kind = type(value)
    if kind in (dict, OrderedDict):
        return unstorable([*value, *value.values()])
    if kind in (*_COLLECTIONS.values(), deque, torch.Size):
        return next(filter(None, map(unstorable, value)), None)
    if kind is np.ndarray or isinstance(value, np.generic):
        return f"numpy array of {value.dtype}" if value.dtype.kind in "OV" else None
    if isinstance(value, Tensor):
        return None if value.layout == torch.strided else "sparse tensor"
    return None if kind in (type(None), bool, int, float, str, bytes) else kind.__name__


class Packed:
    """A state, cut up. It holds views, so read its chunks before training goes on.

    In the manifest, `tree` is the state with each array replaced by its place in a blob, and
    `blobs` lists each blob's chunks with their sizes. Small arrays share blob 0. `whole` says
    that no attribute was left out.
    """

    def __init__(self, state: Any) -> None:
        if kind := unstorable(state):
            raise InputError(
                f"A `state_dict` holds a {kind}, which a checkpoint cannot store. Return tensors, "
                "arrays and plain values."
            )
        self._pieces: dict[str, Leaf] = {}
        self._small = bytearray()
        self._blobs: list[list[tuple[str, int]]] = [[]]
        tree = self._describe(state)
        self._blobs[0] = self._cut(np.frombuffer(self._small, np.uint8))
        self.manifest: dict[str, Any] = {"tree": tree, "blobs": self._blobs, "whole": True}

    def chunk(self, name: str) -> Bytes:
        """Return a chunk's bytes."""
        return _as_bytes(self._pieces[name])

    def _describe(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {"dict": [[self._describe(k), self._describe(v)] for k, v in value.items()]}
        if isinstance(value, deque):
            return {"deque": [self._describe(list(value)), value.maxlen]}
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {name: [self._describe(item) for item in value]}
        if isinstance(value, np.ndarray):
            return {"array": {"dtype": value.dtype.str, **self._place(value)}}
        if isinstance(value, Tensor):
            # Fused optimisers need their moments laid out like the weights: channels-last, say.
            strides = value.stride()
            axes = sorted(range(value.ndim), key=lambda axis: -strides[axis])
            place = self._place(value.detach().permute(axes))
            dtype = str(value.dtype).removeprefix("torch.")
            return {"tensor": {"dtype": dtype, "axes": axes, **place}}
        if isinstance(value, np.generic):
            return {"scalar": self._describe(np.asarray(value))}
        return {"bytes": value.hex()} if isinstance(value, bytes) else value

    def _place(self, leaf: Leaf) -> dict[str, Any]:
        if leaf.nbytes > _SMALL_BYTES:
            self._blobs.append(self._cut(leaf))
            return {"shape": list(leaf.shape), "blob": len(self._blobs) - 1, "offset": 0}
        self._small += bytes(-len(self._small) % _ALIGNMENT)
        offset = len(self._small)
        self._small += _as_bytes(leaf).tobytes()
        return {"shape": list(leaf.shape), "blob": 0, "offset": offset}

    def _cut(self, leaf: Leaf) -> list[tuple[str, int]]:
        chunks = []
        for piece in _pieces(leaf):
            name = digest(_as_bytes(piece))
            self._pieces[name] = piece
            chunks.append((name, piece.nbytes))
        return chunks


class Unpacker:
    """Rebuilds a state on the CPU from its manifest, as its chunks arrive in any order."""

    def __init__(self, manifest: dict[str, Any]) -> None:
        self._tree = manifest["tree"]
        self._blobs: list[Tensor] = []
        self._wanted: dict[str, list[Bytes]] = {}
        for chunks in manifest["blobs"]:
            blob = torch.empty(sum(size for _, size in chunks), dtype=torch.uint8)
            self._blobs.append(blob)
            for (name, _), part in zip(chunks, blob.split([n for _, n in chunks]), strict=False):
                self._wanted.setdefault(name, []).append(part.numpy())

    def put(self, name: str, data: Any) -> None:
        """Take a chunk's bytes."""
        for part in self._wanted.pop(name):
            part[:] = np.frombuffer(data, np.uint8)

    def state(self) -> Any:
        """Return the state."""
        if self._wanted:
            raise ValueError(f"{len(self._wanted)} chunks of the state have not arrived.")
        return self._rebuild(self._tree)

    def _rebuild(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        if kind == "dict":
            return {self._rebuild(key): self._rebuild(value) for key, value in body}
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self._rebuild(item) for item in body)
        if kind == "deque":
            return deque(self._rebuild(body[0]), body[1])
        if kind == "scalar":
            return self._rebuild(body)[()]
        if kind == "bytes":
            return bytes.fromhex(body)
        if kind == "array":
            dtype = np.dtype(body["dtype"])
            return self._bytes(body, dtype.itemsize).numpy().view(dtype).reshape(body["shape"])
        torch_dtype = getattr(torch, body["dtype"])
        stored = self._bytes(body, torch_dtype.itemsize).view(torch_dtype).reshape(body["shape"])
        return stored.permute(np.argsort(body["axes"]).tolist())

    def _bytes(self, place: dict[str, Any], itemsize: int) -> Tensor:
        size = math.prod(place["shape"]) * itemsize
        data = self._blobs[place["blob"]][place["offset"] : place["offset"] + size]
        return data.clone() if place["blob"] == 0 else data


def _pieces(leaf: Leaf) -> Iterator[Leaf]:
    """Yield flat views that cover `leaf` in order."""
    contiguous = leaf.is_contiguous() if isinstance(leaf, Tensor) else leaf.flags.c_contiguous
    if not contiguous and leaf[0].nbytes > _SMALL_BYTES:
        for row in leaf:
            yield from _pieces(row)
        return
    flat, step = leaf.reshape(-1), CHUNK_BYTES // leaf.itemsize
    for start in range(0, len(flat), step):
        yield flat[start : start + step]


def _as_bytes(leaf: Leaf) -> Bytes:
    if isinstance(leaf, Tensor):
        dense = leaf.cpu().contiguous()
        return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
    return np.ascontiguousarray(leaf).reshape(-1).view(np.uint8)
