"""Actors inside a program that owns the loop."""
