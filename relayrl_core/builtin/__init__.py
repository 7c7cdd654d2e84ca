"""The parts that the core offers, through the same hooks as any plugin."""
