import asyncio
import threading

import numpy as np
import pytest

from aioloader import arguments
from aioloader.runtime import turns as turns_module
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.cores import cgroup_quota
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.turns import Turns
from tests.support import write_files


def test_memory_is_reused_once_its_last_view_is_gone_and_no_sooner():
    pool, shape, dtype = BufferPool(), (64, 4096), np.dtype("f4")
    first = pool.allocate(shape, dtype)
    address, view = first.ctypes.data, first[3:, ::2].T[5]
    del first
    second = pool.allocate(shape, dtype)
    assert not np.shares_memory(second, view)
    del view
    assert pool.allocate((50, 4096), dtype).ctypes.data == address


async def test_the_pool_runs_low_priorities_first_and_drops_cancelled_jobs():
    pool, release, ran = ThreadPool("test", 1), threading.Event(), []
    jobs = [asyncio.create_task(pool.run(release.wait, 10))]
    jobs += [asyncio.create_task(pool.run(ran.append, n, priority=n)) for n in (3, 1, 2)]
    await asyncio.sleep(0)
    jobs.pop().cancel()
    release.set()
    await asyncio.gather(*jobs)
    pool.close()
    assert ran == [1, 3]


@pytest.mark.parametrize("threads", [1, 3])
async def test_shared_work_uses_the_free_threads_and_passes_on_errors(threads):
    pool, together, done = ThreadPool("test", threads), threading.Barrier(threads), []
    await pool.run(pool.share, lambda part: (together.wait(10), done.append(part)), 6)
    with pytest.raises(IndexError):
        await pool.run(pool.share, lambda part: [0][part], 2)
    pool.close()
    assert sorted(done) == list(range(6))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": b"250000 100000\n"}, 3),
        ({"cpu.max": b"max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": b"200000\n", "cpu/cpu.cfs_period_us": b"100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": b"-1\n", "cpu/cpu.cfs_period_us": b"100000\n"}, None),
    ],
)
def test_a_containers_cpu_quota_is_read(tmp_path, files, cores):
    assert cgroup_quota(write_files(tmp_path, files)) == cores


@pytest.mark.parametrize(
    ("size", "count"),
    [("1GiB", 2**30), ("1.5 mb", 1_500_000), ("64k", 64_000), ("12", 12), (1e3, 1000)],
)
def test_sizes_are_read_as_people_type_them(size, count):
    assert arguments.byte_size("size", size) == count


def test_light_work_that_blocks_in_its_turn_holds_up_no_other():
    turns, inside, done = Turns(), threading.Event(), threading.Event()
    with turns.if_light(10**6):
        pass

    def blocked():
        with turns.if_light(10**6):
            inside.set()
            done.wait()

    (thread := threading.Thread(target=blocked)).start()
    inside.wait()
    with turns.if_light(10**6):
        assert turns_module._turn.locked()
        done.set()
    thread.join()
    assert not turns_module._turn.locked()
