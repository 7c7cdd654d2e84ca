"""Whole jobs: training into a run folder, and evaluation."""
