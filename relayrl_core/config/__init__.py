"""TOML files turned into checked, typed tables."""
