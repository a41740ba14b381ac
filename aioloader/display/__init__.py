"""What notebooks show: batches, outlines of datasets, plots and traces."""
