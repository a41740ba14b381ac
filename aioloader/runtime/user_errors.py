"""Errors from users' plain code that the machinery around it would take for its own signals."""

import asyncio

USER_ERRORS = (Exception, asyncio.CancelledError)
"""What to catch around a plain function. Nothing cancels one, so a `CancelledError` is its own."""


FALSE_ENDS = (StopIteration, StopAsyncIteration)
"""Out of `__next__` or `__anext__`, these would end the consumer's loop in silence."""


def as_failure(error: BaseException) -> Exception:
    """The error in a form that can't cancel a task."""
    return error if isinstance(error, Exception) else wrapped(error)


def wrapped(error: BaseException) -> RuntimeError:
    wrapper = RuntimeError(f"your code raised {type(error).__name__}")
    wrapper.__cause__ = error
    return wrapper
