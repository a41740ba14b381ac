"""Parquet, and what Hugging Face stores in it."""
