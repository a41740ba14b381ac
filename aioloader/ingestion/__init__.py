"""Lists of URLs to training shards."""
