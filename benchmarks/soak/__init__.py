"""Random loaders under random abuse, checked against a plain serial run."""
