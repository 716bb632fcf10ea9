"""Our PPO beside RLlib's. To see the figures: pytest -m exhaustive -s, with this file."""

import numpy as np
import pytest
import torch

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem

HORIZON, INSTANCE = 5, 0
BATCHES = 40
OUR_SEEDS, RLLIB_SEEDS = 40, 12


def our_problem(seed, **algo):
    algo |= {"name": "ppo", "iteration_episodes": 100, "eval_episodes": 1}
    env = {"name": "lock", "horizon": HORIZON, "instance": INSTANCE}
    return resolve_problem(algo, env, preset="paper", seed=seed)


def our_curve(seed, **algo):
    run = PlainRun(our_problem(seed, **algo))
    return [run.step()["score/training_return"] for _ in range(BATCHES)]


def rllib_config(seed):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    ours = our_problem(seed).algo
    model = DefaultModelConfig(
        fcnet_hiddens=[ours.hidden] * 2, fcnet_activation="relu", vf_share_layers=False
    )
    return (
        PPOConfig()
        .environment(
            "blockrl/CombinationLock-v0", env_config={"horizon": HORIZON, "instance": INSTANCE}
        )
        .env_runners(num_env_runners=0, num_envs_per_env_runner=20, batch_mode="complete_episodes")
        .rl_module(model_config=model)
        .reporting(metrics_num_episodes_for_smoothing=ours.batch_episodes)
        .debugging(seed=seed)
        .training(
            train_batch_size_per_learner=ours.batch_episodes * HORIZON,
            minibatch_size=ours.minibatch,
            num_epochs=ours.epochs,
            lr=ours.lr,
            grad_clip=ours.grad_clip,
            clip_param=ours.clip,
            gamma=ours.gamma,
            lambda_=ours.gae_lambda,
            vf_loss_coeff=ours.value_weight,
            entropy_coeff=ours.entropy,
            vf_clip_param=np.inf,
            use_kl_loss=False,
        )
    )


def rllib_curve(seed):
    algorithm = rllib_config(seed).build_algo()
    try:
        results = [algorithm.train()["env_runners"] for _ in range(BATCHES)]
    finally:
        algorithm.stop()
    assert results[-1]["num_episodes_lifetime"] == BATCHES * 100
    return [result["episode_return_mean"] for result in results]


def ignore_padding(learner):
    """RLlib pads each episode with a step, and counts it when it standardises the advantages."""
    loss = learner.compute_loss_for_module

    def restandardised(*, batch, **others):
        real = batch["advantages"][batch["loss_mask"]]
        advantages = (batch["advantages"] - real.mean()) / real.std(correction=0)
        return loss(batch={**batch, "advantages": advantages}, **others)

    learner.compute_loss_for_module = restandardised


def rllib_weights(module):
    """Return RLlib's actor and critic as [outputs, inputs + 1] matrices, layer by layer."""
    linears = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    matrices = [torch.column_stack([layer.weight, layer.bias]).detach() for layer in linears]
    return [matrices[index].numpy() for index in (0, 2, 1, 3, 4, 5)]


def test_our_update_is_rllibs_on_the_same_weights_and_episodes():
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    config, epochs = rllib_config(0), 60  # Enough to run into the clip.
    runner = SingleAgentEnvRunner(config=config)
    learner = config.build_learner(spaces=runner.get_spaces())
    module = learner.module["default_policy"]
    runner.module.load_state_dict(module.state_dict(), strict=False)
    episodes = runner.sample(num_timesteps=100 * HORIZON)
    batch = {
        "observations": np.array([episode.get_observations() for episode in episodes]),
        "actions": np.array([episode.get_actions() for episode in episodes], dtype=np.int64),
        "rewards": np.array([episode.get_rewards() for episode in episodes], dtype=np.float32),
        "lengths": np.full(len(episodes), HORIZON),
        "terminated": np.ones(len(episodes), dtype=bool),
    }
    trainer = PlainRun(our_problem(0, minibatch=1000, epochs=epochs)).trainer
    before = rllib_weights(module)
    pairs = zip(trainer.policy.layers, trainer.networks.critic, strict=True)
    layers = [layer for pair in pairs for layer in pair]
    for layer, theirs in zip(layers, map(torch.tensor, before), strict=True):
        layer.load_state_dict({"weight": theirs[:, :-1], "bias": theirs[:, -1]})
    ignore_padding(learner)

    trainer.update([batch])
    learner.update(episodes=episodes, num_epochs=epochs, minibatch_size=100 * (HORIZON + 1))

    ours = [torch.column_stack([layer.weight, layer.bias]).detach().numpy() for layer in layers]
    for mine, theirs, start in zip(ours, rllib_weights(module), before, strict=True):
        gap = np.linalg.norm(mine - theirs) / np.linalg.norm(theirs - start)
        assert gap < 1e-3


@pytest.mark.exhaustive
def test_our_learning_curve_is_rllibs(ray_cluster):
    def means(curve, seeds, **algo):
        """Return each seed's mean return over training: the area under its curve."""
        return np.array([np.mean(curve(seed, **algo)) for seed in range(seeds)])

    def matches(ours):
        error = np.hypot(*(part.std(ddof=1) / np.sqrt(len(part)) for part in (ours, theirs)))
        print(f"ours {ours.mean():.2f}, RLlib's {theirs.mean():.2f}, standard error {error:.2f}")
        return abs(ours.mean() - theirs.mean()) < 2.5 * error

    theirs = means(rllib_curve, RLLIB_SEEDS)
    halved = our_problem(0).algo.lr / 2

    assert matches(means(our_curve, OUR_SEEDS))
    assert not matches(means(our_curve, OUR_SEEDS, lr=halved))
