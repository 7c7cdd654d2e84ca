"""Gymnasium environments, single or vector, behind the `Environment` protocol."""
