"""Feeding a learner, and the run folder that it is saved in."""
