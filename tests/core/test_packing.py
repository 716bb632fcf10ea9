import json

import numpy as np
import pytest
import torch

from blockrl.algorithms.core.state.packing import CHUNK_BYTES, Packed, Unpacker, chunk_names
from blockrl.envs.common.errors import InputError


def round_trip(state):
    packed = Packed(state)
    manifest = json.loads(json.dumps(packed.manifest))
    unpacker = Unpacker(manifest)
    for name in reversed(chunk_names(manifest)):
        unpacker.put(name, packed.chunk(name).tobytes())
    return unpacker.state()


def test_plain_values_keep_their_types():
    state = {0: {"betas": (0.9, 0.999), "none": None}, "0": [True, "text", float("inf")]}

    assert round_trip(state) == state


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor(3.0),
        torch.zeros(0, 4),
        torch.arange(7) > 3,
        torch.arange(12.0).bfloat16()[::2],
        torch.ones(1).expand(5),
        torch.arange(3 * 400_000.0).reshape(3, -1)[:, :300_000],
    ],
    ids=["scalar", "empty", "bool", "strided", "expanded", "large view"],
)
def test_tensors_and_arrays_come_back_equal(tensor):
    array = tensor.double().numpy().T

    state = round_trip({"odd": np.zeros(3, np.uint8), "tensor": tensor, "array": array})

    assert state["tensor"].dtype == tensor.dtype
    assert torch.equal(state["tensor"], tensor)
    assert state["array"].shape == array.shape
    assert np.array_equal(state["array"], array)


def test_channels_last_stays_channels_last():
    moments = torch.rand(8, 3, 5, 5).contiguous(memory_format=torch.channels_last)

    assert round_trip(moments).stride() == moments.stride()


def test_a_buffer_that_grows_costs_only_its_new_chunks():
    frames = np.random.default_rng(0).integers(256, size=(2, 4 * CHUNK_BYTES), dtype=np.uint8)
    before = chunk_names(Packed(frames[:, : 3 * CHUNK_BYTES]).manifest)

    after = chunk_names(Packed(frames[:, : 3 * CHUNK_BYTES + 100]).manifest)

    assert (len(before), len(set(after) - set(before))) == (6, 2)


def test_an_object_is_refused_rather_than_pickled():
    with pytest.raises(InputError, match="Generator"):
        Packed({"rng": np.random.default_rng()})
