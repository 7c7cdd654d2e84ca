"""Open decisions on disk, and the rewards that meet them."""
