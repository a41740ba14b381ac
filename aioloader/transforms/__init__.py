"""Arithmetic on samples and batches. No I/O and no event loop."""
