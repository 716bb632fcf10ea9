"""What all goal methods share: buffers, SAC, rollouts, the policy, scoring and diagnostics."""
