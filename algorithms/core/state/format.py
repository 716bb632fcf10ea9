"""The version of all that is stored."""

FORMAT = 5
WEIGHTS, DESCRIPTION = "weights.safetensors", "policy.json"
"""A stored policy's two files. Neither can hold code."""
