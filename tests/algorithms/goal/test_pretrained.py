"""Frozen encoders. They are fetched from the Hugging Face hub."""

import pytest
import torch
import transformers

from blockrl import InputError
from blockrl.algorithms.goal.policy import GoalPolicy
from tests.algorithms.goal_toys import toy_run


@pytest.mark.parametrize(
    "name", ["resnet18", pytest.param("dinov2-small", marks=pytest.mark.exhaustive)]
)
def test_the_trunk_stays_as_published_and_a_stored_policy_needs_no_hub(name, monkeypatch):
    run = toy_run("pasf", encoder=name)
    encoder = run.trainer.policy.encoder
    head = encoder.head[1].weight.clone()

    run.step()

    published = transformers.AutoModel.from_pretrained(encoder.hub_name).eval()
    images = torch.randn(2, 3, encoder.side, encoder.side)
    assert torch.equal(encoder.trunk(images).last_hidden_state, published(images).last_hidden_state)
    assert not torch.equal(encoder.head[1].weight, head)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", None)
    frames = run.trainer.buffer.frames[:2]
    torch.testing.assert_close(
        GoalPolicy.restore(run.trainer.snapshot()).encoder(frames), encoder(frames)
    )


def test_weights_that_cannot_be_had_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(InputError, match="folder that holds a copy of microsoft/resnet-18"):
        toy_run("pasf", encoder="resnet18", encoder_weights=str(tmp_path))
