import numpy as np
import pytest
import torch

from blockrl.algorithms.goal.replay.buffer import EpisodeBuffer, Layout
from blockrl.algorithms.goal.replay.hindsight import relabel

GOAL = 99


def new_buffer(**sizes):
    """Frames are three numbers: the domain, the episode and the step."""
    layout = Layout(**{"domains": 2, "horizon": 4, "replay_steps": 12, **sizes})
    return EpisodeBuffer(layout, 1, torch.device("cpu"), frame_shape=(3,))


def add(buffer, episode, *, aligned=False, domains=(0, 1)):
    length = buffer.layout.aligned_length if aligned else buffer.layout.horizon
    for domain in domains:
        episodes = {
            "frames": np.uint8([[[domain, episode, step] for step in range(length + 1)]]),
            "goals": np.uint8([[domain, episode, GOAL]]),
            "actions": np.float32([[[10 * episode + step] for step in range(length)]]),
        }
        buffer.add(domain, episodes, aligned=aligned)
    buffer.index()


def drawn(buffer, count=2000):
    return buffer.draw_steps(buffer.deal(count), torch.manual_seed(0))


def test_a_step_is_its_frame_its_action_and_the_next_slot_in_the_domain_asked_for():
    buffer = new_buffer(aligned_length=2, aligned_steps=4)
    for episode in range(9):
        add(buffer, episode, aligned=episode % 2 == 1)

    slots = drawn(buffer)

    domain, episode, step = buffer.frames[slots].long().T
    assert torch.equal(domain, buffer.deal(len(slots)))
    assert torch.equal(buffer.frames[slots + 1].long(), torch.stack([domain, episode, step + 1], 1))
    assert torch.equal(buffer.actions[slots, 0].long(), 10 * episode + step)
    goals = buffer.frames[buffer.last[slots] + 1].long()
    assert torch.equal(goals, torch.stack([domain, episode, torch.full_like(step, GOAL)], 1))


def test_replay_is_the_newest_steps_of_either_kind_each_as_likely_as_the_next():
    buffer = new_buffer(aligned_length=2, aligned_steps=20)
    for episode in range(9):
        add(buffer, episode, aligned=episode % 2 == 1)

    frames, counts = buffer.frames[drawn(buffer, 24_000)].unique(dim=0, return_counts=True)

    # Episodes 5 to 8 have 2 + 4 + 2 + 4 = 12 steps.
    assert frames[:, 1].unique().tolist() == [5, 6, 7, 8]
    assert len(frames) == 2 * 12
    assert counts.numpy() == pytest.approx(1000, rel=0.12)


def test_aligned_frames_outlive_replay_and_show_one_step_in_every_domain():
    buffer = new_buffer(aligned_length=2, aligned_steps=4)
    for episode in range(8):
        add(buffer, episode, aligned=episode < 3)

    frames = buffer.frames[buffer.draw_aligned(300, torch.manual_seed(0))]

    assert [row.unique().tolist() for row in frames[:, :, 0]] == [[0], [1]]
    assert torch.equal(frames[0, :, 1:], frames[1, :, 1:])
    assert frames[0, :, 1:].unique(dim=0).tolist() == [[e, t] for e in (1, 2) for t in range(3)]


def test_an_overwritten_aligned_episode_leaves_replay():
    buffer = new_buffer(aligned_length=2, aligned_steps=2)
    for episode in range(3):
        add(buffer, episode, aligned=True)

    assert buffer.sizes == [2, 2]


def test_a_busy_domain_never_pushes_out_another():
    buffer = new_buffer()
    add(buffer, 0)
    for episode in range(1, 9):
        add(buffer, episode, domains=[0])

    assert buffer.sizes == [12, 4]


def test_each_frame_is_saved_once_as_bytes_and_without_a_copy():
    buffer = new_buffer(aligned_length=2, aligned_steps=4)
    add(buffer, 0)
    add(buffer, 1, aligned=True)

    parts = buffer.state_dict()["frames"]

    frames = torch.cat(parts)
    assert frames.dtype == torch.uint8
    assert len(frames) == len(frames.unique(dim=0)) == 2 * ((4 + 2) + (2 + 2))
    assert {part.untyped_storage().data_ptr() for part in parts} == {buffer.frames.data_ptr()}


def test_siblings_are_all_the_steps_of_the_same_episode():
    buffer = new_buffer()
    for episode in range(3):
        add(buffer, episode)
    slots = drawn(buffer)

    siblings = buffer.frames[buffer.draw_sibling(slots, torch.manual_seed(1))]

    assert torch.equal(siblings[:, :2], buffer.frames[slots, :2])
    assert siblings[:, 2].unique().tolist() == [0, 1, 2, 3]


def test_relabelling_mixes_fresh_future_and_own_goals():
    buffer = new_buffer()
    for episode in range(3):
        add(buffer, episode)
    slots = drawn(buffer, 20_000)
    fresh, latents = torch.full((len(slots), 3), -1.0), buffer.frames.float()

    goals = relabel(buffer, latents, slots, fresh, (0.5, 0.3), torch.manual_seed(1))

    is_fresh, is_own = goals[:, 2] == -1, goals[:, 2] == GOAL
    is_future = ~is_fresh & ~is_own
    shares = [float(rows.float().mean()) for rows in (is_fresh, is_future, is_own)]
    assert shares == pytest.approx([0.5, 0.3, 0.2], abs=0.015)
    assert torch.equal(goals[~is_fresh, :2], latents[slots][~is_fresh, :2])
    steps = torch.stack([latents[slots][is_future, 2], goals[is_future, 2]], dim=1)
    assert steps.unique(dim=0).tolist() == [[t, u] for t in range(4) for u in range(t + 1, 5)]
