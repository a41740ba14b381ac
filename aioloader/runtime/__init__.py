"""Event loops, threads and memory that outlive a single epoch."""
