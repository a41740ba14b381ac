"""What streams gain by running on the same stages as datasets."""

import threading
import time

import pytest

import aioloader as al
from tests.support import epoch, flat


@pytest.mark.parametrize("workers", [1, 3])
def test_a_streams_map_and_transform_share_num_workers_threads(workers):
    threads = set()

    def noted(number):
        threads.add(threading.current_thread())
        time.sleep(0.001)
        return number

    stream = al.Stream(range(100)).map(noted).transform(noted)
    assert flat(epoch(stream.batch(4, num_workers=workers))) == list(range(100))
    assert 1 <= len(threads) <= workers


def states(stream, **options):
    loader, found = stream.batch(2, **options), []
    for _ in range(2):
        found += [(batch.tolist(), loader.state_dict()) for batch in loader]
        found.append(loader.state_dict())
    return found


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"steps_per_epoch": 2}])
@pytest.mark.parametrize("length", [4, 5])
@pytest.mark.parametrize("slow", ["end", "map"])
def test_states_do_not_depend_on_how_soon_a_stream_ends(slow, length, options):
    def stream(seconds):
        def numbers():
            yield from range(length)
            time.sleep(seconds)

        if slow == "end":
            return al.Stream(numbers)
        return al.Stream(list(range(length))).map(lambda n: time.sleep(seconds / 4) or n)

    assert states(stream(0.05), **options) == states(stream(0), **options)
