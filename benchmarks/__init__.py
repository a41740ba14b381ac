"""Speed, memory and accuracy beside other loaders. docs/performance.md gives the method."""
