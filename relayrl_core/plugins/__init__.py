"""What a plugin implements, and how the core finds it."""
