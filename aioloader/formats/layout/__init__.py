"""What a folder's files mean: side files, splits, configs, classes and partitions.

Nothing here does I/O. Each function takes a listing, and a way to read the few files it needs.
"""
