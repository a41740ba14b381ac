"""What all formats have in common: finding files, choosing columns, indexing and streaming."""
