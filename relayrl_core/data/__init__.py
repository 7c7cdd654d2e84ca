"""Spaces, batches and trajectories: the arrays that every other layer passes around."""
