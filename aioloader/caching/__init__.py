"""Decoded samples in memory-mapped files, for `Dataset.cache(folder=...)`."""
