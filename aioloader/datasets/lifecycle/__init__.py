"""When a dataset opens and closes, and on which event loop its coroutines run."""
