"""What other frameworks need of a loader, beyond its batches."""
