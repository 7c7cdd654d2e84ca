"""The replay buffer of off-policy algorithms."""
