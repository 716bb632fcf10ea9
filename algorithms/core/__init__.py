"""The one runner, learner and policy base that all methods share. Only `rllib` imports Ray."""
