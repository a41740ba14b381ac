"""One iteration of torch's loader: on the caller's thread, in worker processes, or translated."""
