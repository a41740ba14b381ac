"""Order, ranks and resumable state. No I/O and no event loop."""
