"""Looking at a dataset's fields without reading its media."""
