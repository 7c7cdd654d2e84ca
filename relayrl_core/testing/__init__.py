"""Conformance suites for plugins. They need pytest."""
