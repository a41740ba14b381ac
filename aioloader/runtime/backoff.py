"""How long to wait before trying again."""

import random

FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.05, 2.0

_jitter = random.SystemRandom()  # the global generator is the user's, who may have seeded it


def seconds_after(failures: int) -> float:
    """This many failures in a row."""
    ceiling = FIRST_BACKOFF_SECONDS * 2.0 ** min(failures - 1, 16)
    return min(ceiling, LONGEST_BACKOFF_SECONDS) * _jitter.uniform(0.5, 1.0)
