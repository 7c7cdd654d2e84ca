"""Stepping environments with a model: collecting experience, and evaluation."""
