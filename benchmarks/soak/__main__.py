import argparse
import asyncio
import contextlib
import ctypes
import faulthandler
import itertools
import logging
import platform
import statistics
import sys
import time
from collections import Counter

from benchmarks.soak.run import HANG_SECONDS, Usage, soak, usage

_READINGS = 20
# Idle threads linger for 10 s, and malloc keeps some of what was freed.
_M_ARENA_MAX = -8
_MOST_GROWTH = Usage(mebibytes=15, threads=8, descriptors=4, children=0)


async def run(seconds: float, first_seed: int) -> list[Usage]:
    events: Counter[str] = Counter()
    readings: list[Usage] = []
    started = time.monotonic()
    async with contextlib.aclosing(soak(itertools.count(first_seed), events)) as passed:
        async for _ in passed:
            events["scenarios"] += 1
            faulthandler.dump_traceback_later(2 * HANG_SECONDS, exit=True)  # if the loop is stuck
            if (elapsed := time.monotonic() - started) > seconds * (len(readings) + 1) / _READINGS:
                readings.append(await _usage_without_free_memory())
                print(f"{elapsed:4.0f} s: {readings[-1]}", flush=True)
            if len(readings) == _READINGS:
                break
    print(", ".join(f"{count:,} {event}" for event, count in events.most_common()))
    return readings


async def _usage_without_free_memory() -> Usage:
    """After `warm_up_malloc`, glibc keeps up to 32 MiB that is free once it has needed that."""
    await usage()  # it collects garbage
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return await usage()


def _use_one_malloc_arena() -> None:
    """glibc keeps freed memory in each thread's arena, which can mimic a leak or hide one."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the first scenario")
    parser.add_argument("--uvloop", action="store_true")
    options = parser.parse_args()
    _use_one_malloc_arena()
    logging.getLogger("aioloader").setLevel(logging.ERROR)
    runner = __import__("uvloop") if options.uvloop else asyncio
    readings = runner.run(run(60 * options.minutes, options.seed))

    quarter, grown = _READINGS // 4, []
    for name, most, values in zip(
        Usage._fields, _MOST_GROWTH, zip(*readings, strict=True), strict=True
    ):
        early, late = map(statistics.median, (values[quarter : 2 * quarter], values[-quarter:]))
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        grown += [name] * (late - early > most)
    sys.exit(f"these grew: {', '.join(grown)}" if grown else None)


if __name__ == "__main__":
    main()
