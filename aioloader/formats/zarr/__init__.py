"""Zarr 2 and 3, on any storage."""
