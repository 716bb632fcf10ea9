"""The student's latents hold under corruptions, and it exports as any encoder does."""

import io

import numpy as np
import onnxruntime
import torch
from PIL import Image

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem
from blockrl.algorithms.goal.networks.spatial_softmax import SpatialSoftmaxEncoder
from blockrl.algorithms.pasf_grounded.augmentation.corruptions import moved_places
from blockrl.platform.policies.export import export_onnx
from blockrl.platform.runs.migrations.policies import with_idle_weights
from tests.algorithms.goal_toys import LAYOUT, Slider, draw, toy_run
from tests.algorithms.grounded.test_grounded import grounded
from tests.envs.camera_rig import EVERYTHING, CameraRig, rig_env


def through_a_poor_camera(frames):
    """Dim, bend and compress them. Training imitates only the first."""

    def saved(frame):
        Image.fromarray((110 * (frame / 255) ** 1.8).astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG"
        )
        return np.asarray(Image.open(file))

    return np.stack([saved(frame) for frame in frames])


def test_its_latents_hold_through_a_poor_camera():
    clean = draw(np.linspace(-0.8, 0.8, 9), "test/0")
    policy = grounded(Slider(), sac_updates=0).trainer.policy

    with torch.no_grad():
        before, after = (policy.encode(x)[:, 0] for x in (clean, through_a_poor_camera(clean)))

    assert (after - before).std() < 0.2 * before.std()


def test_a_pair_meets_one_corruption_and_its_moves_say_where_the_foreground_went():
    run = grounded(Slider(), hand_updates=1, grounding_updates=0, sac_updates=0)
    augmentation, noise = run.trainer.augmentation, run.trainer.noise
    slots = run.trainer.buffer.aligned_steps()[:1].repeat(128)

    shown = augmentation.show(slots, noise)

    frames, goals = shown.flatten(1).chunk(2)
    assert (frames - goals).abs().mean() < 0.4 * (frames - goals.roll(1, 0)).abs().mean()
    line, opacity = torch.linspace(-47 / 48, 47 / 48, 48), augmentation.opacity[:, 0]
    seen = torch.stack([opacity.sum(1) @ line, opacity.sum(2) @ line], 1)
    seen /= opacity.sum((1, 2))[:, None]
    moved = moved_places(torch.zeros(128, 1, 2), augmentation.moves)[:, 0]
    assert (seen - moved).abs().mean() < 0.01 and moved.abs().mean() > 0.05


def test_ranks_average_what_their_batch_norms_have_seen():
    run = toy_run("pasf-grounded")
    run.trainer.average = lambda tensors: [
        tensor.fill_(7) for tensor in tensors if tensor.ndim == 1
    ]

    run.step()

    assert (run.trainer.policy.encoder.network.joined.norm.running_mean == 7).all()


def test_onnx_acts_as_it_does_with_several_cameras_of_an_odd_grid(tmp_path):
    algo = {"name": "pasf-grounded", "diagnostics_every": 0}
    layout = EVERYTHING | {"size": 18, "frames": 1}
    run = PlainRun(resolve_problem(algo, rig_env(None, **layout), preset="smoke"))
    run.step()
    policy, (observation, _) = (
        run.method.policy.restore(run.workers.snapshot()),
        CameraRig().reset(seed=0),
    )

    names = export_onnx(policy, tmp_path / "policy.onnx").inputs

    given = {name: values.numpy() for name, values in policy.blank_memory(3).items()}
    given |= {name: np.stack([observation[name]] * 3) for name in names.keys() - given}
    given["joints"] = given["joints"].astype(np.float32)
    actions, *_ = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, given)
    np.testing.assert_allclose(actions[2], policy.act(observation), atol=1e-4)


def test_an_object_whose_map_wavers_is_read_at_its_higher_peak(monkeypatch):
    encoder = SpatialSoftmaxEncoder(LAYOUT, latent_size=3)
    grid, cells = encoder.network.grid, [14, 100]
    maps = torch.full((1, 32, len(grid)), -30.0)
    maps[0, :, cells] = torch.tensor([0.7, 0.3]).log()
    means = torch.cat([torch.ones(1), 2 * maps[0, 0].softmax(-1) @ grid])[None]
    monkeypatch.setattr(encoder.network, "forward", lambda planes: (means, maps, None))
    frames = torch.zeros(1, *LAYOUT.frame_shape)
    stored = {name: value for name, value in encoder.state_dict().items() if name != "from_peaks"}

    encoder.from_peaks[0, :, 1:] = 2 * torch.eye(2)

    torch.testing.assert_close(encoder(frames)[0, 1:], 2 * grid[cells[0]], atol=0.04, rtol=0)
    assert encoder(frames)[0, 0] == 1
    encoder.load_state_dict(with_idle_weights(stored))
    assert torch.equal(encoder(frames), means)
