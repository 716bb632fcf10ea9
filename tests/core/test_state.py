"""State comes back from a checkpoint as it was, or saving it is refused."""

from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from blockrl.algorithms.core.settings import Stop
from blockrl.algorithms.core.state.packing import Packed, Unpacker, chunk_names
from blockrl.algorithms.core.state.stateful import Stateful
from blockrl.algorithms.core.workers import Progress, Workers
from blockrl.envs.common.errors import InputError
from blockrl.platform.runs.migrations.checkpoints import migrate_state


class Part(Stateful):
    def __init__(self, **values):
        super().__init__()
        for name, value in values.items():
            setattr(self, name, value)


def restored(new, old):
    packed = Packed(old.state_dict())
    unpacker = Unpacker(packed.manifest)
    for name in chunk_names(packed.manifest):
        unpacker.put(name, packed.chunk(name))
    new.load_state_dict(unpacker.state())
    return new


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ((0, 0), (1, (2, "three"))),
        (set(), {7}),
        (deque(maxlen=2), deque([5, 6], maxlen=2)),
        (1.0, None),
        (None, {(1, 2): frozenset([3]), 4: [deque([b"\x00five"])]}),
        (torch.zeros(2), None),
        (torch.zeros(1, dtype=torch.int64), torch.tensor([0.5])),
        (np.float32(0), np.float32(0.1)),
        (np.False_, np.True_),
        (Counter(a=1), Counter(b=3)),
        (defaultdict(list), defaultdict(list, a=[1])),
    ],
)
def test_a_value_comes_back_with_its_type(first, later):
    assert repr(restored(Part(kept=first), Part(kept=later)).kept) == repr(later)


@pytest.mark.parametrize(
    "value",
    [
        np.random.default_rng(0),
        torch.Generator(),
        [nn.Linear(1, 1)],
        {"counts": Counter()},
        namedtuple("Pair", "a b")(1, 2),
        np.array([object()]),
    ],
)
def test_what_would_not_come_back_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"Part\.kept holds a"):
        Part(kept=value).state_dict()


def test_a_missing_key_is_an_error_unless_the_checkpoint_is_an_older_one():
    part = Part(count=0, pair=(0, 0))

    with pytest.raises(InputError, match=r"no Part\.pair"):
        part.load_state_dict({"count": 3})
    part.load_state_dict(migrate_state({"count": 3}, part, {}))

    assert (part.count, part.pair) == (3, (0, 0))


def test_a_rate_that_training_changed_is_saved_and_one_that_it_did_not_follows_the_settings():
    def part(lr):
        groups = [{"params": [nn.Parameter(torch.ones(1))]} for _ in range(2)]
        return Part(optimizer=torch.optim.Adam(groups, lr))

    old = part(0.5)
    old.optimizer.param_groups[0]["lr"] /= 4

    groups = restored(part(0.3), old).optimizer.param_groups

    assert [group["lr"] for group in groups] == [0.125, 0.3]


def test_every_network_is_adopted_or_the_one_that_is_not_is_named():
    def part(**inner):
        return Part(inner=Part(**inner), count=0)

    old = part(critic=nn.Linear(2, 3), temperature=nn.Parameter(torch.ones(())))
    new = part(critic=nn.Linear(2, 3), temperature=nn.Parameter(torch.zeros(())))
    old.count = 5
    new.adopt(state := old.state_dict())

    assert torch.equal(new.inner.critic.weight, old.inner.critic.weight)
    assert (new.inner.temperature.item(), new.count) == (1, 0)
    for other in (part(critic=nn.Linear(2, 4)), part()):
        with pytest.raises(InputError, match=r"Part\.critic"):
            other.adopt(state)


@pytest.mark.parametrize("notes", [{"best": {3: 1.0}}, {"seen": [{1}]}, {"mean": np.float32(1)}])
def test_notes_that_json_would_change_are_refused(notes):
    with pytest.raises(InputError, match="notes holds"):
        Progress(notes=notes).saved()


@pytest.mark.parametrize("returned", [None, "done", {"loss/a": "low"}, {"loss/a": torch.ones(2)}])
def test_a_training_step_must_return_numbers_by_name(returned):
    workers = Workers(None, None, 0, Stop(), None, None)

    with pytest.raises(InputError, match="training_step returned"):
        workers.iterate(lambda _: returned)
    assert workers.progress.iteration == 0
