"""Arithmetic on samples and batches. But for `fitting`, no I/O and no event loop."""
