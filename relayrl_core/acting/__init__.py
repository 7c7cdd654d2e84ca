"""Stepping environments with a model: choosing actions, and recording the steps."""
