"""Batched simulators, beside rsl_rl."""
