"""Writing pipelines as JSON, and data as shards."""
