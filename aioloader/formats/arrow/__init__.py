"""Arrow IPC: `.arrow` and `.feather` files, in the file framing and the stream framing."""
