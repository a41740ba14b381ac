"""Where a loader stands in a dataset or a stream, from one iteration to the next."""
