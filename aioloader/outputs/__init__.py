"""Batches as torch or JAX holds them, on the device that was asked for."""
