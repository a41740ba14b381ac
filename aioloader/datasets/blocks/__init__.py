"""Data that is stored in blocks, such as row groups, and read a block at a time."""
