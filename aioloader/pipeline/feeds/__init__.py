"""The three ways to make items and cut batches: by sample, gathered whole, and from a stream."""
