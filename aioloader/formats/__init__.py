"""Datasets over files, one module a format."""
