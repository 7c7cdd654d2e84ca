"""What networks are made of, described once for both engines and the exported graph."""
