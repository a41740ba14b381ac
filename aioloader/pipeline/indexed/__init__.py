"""Fetching and assembling a dataset, whose plan says beforehand what each batch holds."""
