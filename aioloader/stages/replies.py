"""What `read` may return, and its one normal form."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def in_request_order(reply: Any, indices: Sequence[int]) -> list[Any]:
    """A sample, or the exception that stands for it, for each index."""
    if isinstance(reply, Mapping):
        return [
            reply[index] if index in reply else LookupError(f"read() returned no sample {index}")
            for index in indices
        ]
    if not isinstance(reply, Iterable) or isinstance(reply, str | bytes):
        raise TypeError(f"read() must return a list or a mapping, not {type(reply).__name__}")
    samples = list(reply)
    if len(samples) != len(indices):
        raise ValueError(
            f"read() returned {len(samples)} samples for {len(indices)} indices. To leave one "
            "out, return an {index: sample} mapping"
        )
    return samples


def unwrap(sample: Any) -> Any:
    if isinstance(sample, BaseException):
        raise sample
    return sample
