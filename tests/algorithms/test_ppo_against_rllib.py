"""Our PPO beside RLlib's. To see the curves: pytest -m exhaustive -s, with this file."""

import numpy as np
import pytest

from blockrl.algorithms.core.plain import PlainRun
from blockrl.algorithms.core.problem import resolve_problem

HORIZON, INSTANCE = 5, 0
BATCHES, BATCHES_A_POINT = 40, 5


def our_problem(seed):
    algo = {"name": "ppo", "iteration_episodes": 100, "eval_episodes": 1}
    env = {"name": "lock", "horizon": HORIZON, "instance": INSTANCE}
    return resolve_problem(algo, env, preset="paper", seed=seed)


def our_curve(seed):
    run = PlainRun(our_problem(seed))
    return [run.step()["score/training_return"] for _ in range(BATCHES)]


def rllib_curve(seed):
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    ours = our_problem(seed).algo
    model = DefaultModelConfig(
        fcnet_hiddens=[ours.hidden] * 2, fcnet_activation="relu", vf_share_layers=False
    )
    config = (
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
            lr=ours.learning_rate,
            grad_clip=ours.gradient_clip,
            clip_param=ours.clip,
            gamma=ours.gamma,
            lambda_=ours.gae_lambda,
            vf_loss_coeff=ours.value_weight,
            entropy_coeff=ours.entropy,
            vf_clip_param=np.inf,
            use_kl_loss=False,
        )
    )
    algorithm = config.build_algo()
    try:
        results = [algorithm.train()["env_runners"] for _ in range(BATCHES)]
    finally:
        algorithm.stop()
    assert results[-1]["num_episodes_lifetime"] == BATCHES * ours.batch_episodes
    return [result["episode_return_mean"] for result in results]


@pytest.mark.exhaustive
def test_our_learning_curve_is_rllibs(ray_cluster):
    def points(curve, seeds):
        curves = np.array([curve(seed) for seed in range(seeds)])
        return curves.reshape(seeds, -1, BATCHES_A_POINT).mean(axis=2)

    ours, theirs = points(our_curve, 10), points(rllib_curve, 3)

    for name, curves in ("ours", ours), ("RLlib", theirs):
        print(name, curves.mean(axis=0).round(2), "sd", curves.std(axis=0, ddof=1).round(2))
    assert theirs[:, -1].mean() > 7
    # Three standard errors of the difference, and a margin for the flat parts.
    allowed = 3 * ours.std(axis=0, ddof=1) * np.sqrt(1 / 10 + 1 / 3) + 0.3
    np.testing.assert_array_less(abs(ours.mean(axis=0) - theirs.mean(axis=0)), allowed)
