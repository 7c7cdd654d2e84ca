"""Open decisions on disk, and the rewards that are matched to them."""
