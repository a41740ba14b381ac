import asyncio
import threading

import numpy as np
import pytest

from aioloader import arguments
from aioloader.runtime import light_work
from aioloader.runtime.buffers import BufferPool
from aioloader.runtime.cores import cgroup_quota
from aioloader.runtime.light_work import LightWork
from aioloader.runtime.threads import ThreadPool
from tests.support import run_script, write_files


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
    (dropped := jobs.pop()).cancel()
    await asyncio.wait([dropped])  # a task hears of it only on the loop's next turn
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


def v1_quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": b"100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": b"250000 100000\n"}, 3),
        ("0::/", {"cpu.max": b"max 100000\n"}, None),
        ("0::/job/step", {"job/step/cpu.max": b"400000 100000\n"}, 4),
        ("0::/job/step", {"job/cpu.max": b"2 1\n", "job/step/cpu.max": b"max 100000\n"}, 2),
        ("0::/job/step", {"job/cpu.max": b"2 1\n", "job/step/cpu.max": b"8 1\n"}, 2),
        ("0::/job", {"other/cpu.max": b"2 1\n"}, None),
        ("3:cpu,cpuacct:/docker/5f3a", v1_quota("cpu", b"200000\n"), 2),
        ("3:cpu,cpuacct:/", v1_quota("cpu", b"-1\n"), None),
        ("4:cpuset:/other\n3:cpu:/job\n0::/", v1_quota("cpu/job", b"500000\n"), 5),
        ("4:cpuset:/other\n3:cpu:/job\n0::/", v1_quota("cpu/other", b"500000\n"), None),
    ],
)
def test_the_tightest_cpu_quota_above_the_process_is_followed(tmp_path, membership, files, cores):
    root = write_files(tmp_path, {**files, "membership": f"{membership}\n".encode()})
    assert cgroup_quota(root, root / "membership") == cores


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"OMP_NUM_THREADS": "96"}, 64),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "96", "NUMEXPR_MAX_THREADS": "8"}, 8),
        ({"OMP_NUM_THREADS": "5", "NUMEXPR_NUM_THREADS": "3"}, 3),
    ],
)
def test_any_thread_count_that_openmp_takes_works_and_stays_as_it_was_set(variables, threads):
    source = """
        import os
        before = dict(os.environ)
        print(al.Expression("x * 2")(np.ones(2)), sys.modules["numexpr"].get_num_threads())
        assert dict(os.environ) == before
    """
    assert run_script(source, **variables) == f"[2. 2.] {threads}\n"


@pytest.mark.parametrize(
    ("size", "count"),
    [("1GiB", 2**30), ("1.5 mb", 1_500_000), ("64k", 64_000), ("12", 12), (1e3, 1000)],
)
def test_sizes_are_read_as_people_type_them(size, count):
    assert arguments.byte_size("size", size) == count


def test_light_work_that_blocks_in_its_turn_holds_up_no_other():
    work, inside, done = LightWork(), threading.Event(), threading.Event()
    with work.alone_if_light(10**6):
        pass

    def blocked():
        with work.alone_if_light(10**6):
            inside.set()
            done.wait()

    (thread := threading.Thread(target=blocked)).start()
    inside.wait()
    with work.alone_if_light(10**6):
        assert light_work._lock.locked()
        done.set()
    thread.join()
    assert not light_work._lock.locked()
