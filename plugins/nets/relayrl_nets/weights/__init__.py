"""Weights, where they live, and what moves them."""
