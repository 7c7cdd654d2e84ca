"""The plugins that come in the core's wheel. They use the same hooks and public names as any other plugin."""
