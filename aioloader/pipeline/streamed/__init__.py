"""Feeding and assembling a stream, whose batches are cut as its samples finish."""
