"""Spawned workers for `executor="process"`."""
