"""Where trajectories and figures go: sinks, the routers that feed them, and monitors."""
