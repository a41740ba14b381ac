"""Streams: samples in sequence, with no length and no index.

A `Stream` is a graph of nodes. Opening a node gives a flow: a plain generator of elements, which
yields a `Buffer` in place of an element when it has to wait for that buffer. So shuffling, mixing
and packing know nothing of asyncio. Sources and maps fill buffers from tasks of their own.

Each element carries a mark, from which opening the same node gives exactly what follows it.
"""
