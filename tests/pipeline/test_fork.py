"""A process may fork at any moment, as torch's loader does for its workers."""

import sys
import textwrap

import pytest

from tests.support import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

FORKING = """
import os, signal, threading, traceback, warnings
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

def in_child(work):
    sys.stdout.flush()
    if not (pid := os.fork()):
        signal.alarm(30)
        try:
            print(work(), flush=True)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, "the child hung"
"""


def run_forking(source):
    return run_script(FORKING + textwrap.dedent(source)).splitlines()


def test_a_forked_child_can_load():
    assert run_forking("""
        class Opened(al.Dataset):
            def __len__(self): return 4
            async def open(self): pass
            async def get(self, index): return index
        dataset = Opened().transform(lambda n: n + 1)
        dataset[0]
        in_child(lambda: (dataset[1], next(iter(al.DataLoader(dataset, 4))).tolist()))
    """) == ["(2, [1, 2, 3, 4])"]


@pytest.mark.parametrize("where", ["dataset.transform(importing)", "Importing()"])
def test_a_fork_waits_for_an_import_that_the_loader_is_in_the_middle_of(put, where):
    slow = """
        import time, __main__
        __main__.importing_began.set()
        until = time.thread_time() + 1
        while time.thread_time() < until: pass
        ten = 10
    """
    folder = put("slow_to_import.py", textwrap.dedent(slow)).parent
    assert run_forking(f"""
        sys.path.append({str(folder)!r})
        importing_began = threading.Event()
        def importing(index):
            return __import__("slow_to_import").ten + index if index > 1 else index
        class Importing(al.Dataset):
            background = True
            def __len__(self): return 4
            async def get(self, index):
                await asyncio.sleep(0.2 * (index > 1))
                return importing(index)
        dataset = al.as_dataset(range(4))
        dataset = {where}
        batches = iter(al.DataLoader(dataset, num_workers=2))
        next(batches)
        importing_began.wait()
        in_child(lambda: dataset[3])
        print(np.concatenate(list(batches)))
    """) == ["13", "[ 1 12 13]"]


def test_a_stuck_read_and_a_transform_that_forks_hold_up_no_fork():
    assert run_forking("""
        class Stuck:
            def __len__(self): return 99
            def __getitem__(self, index): return time.sleep(3600) if index == 90 else index
        stuck = iter(al.DataLoader(Stuck(), 30))
        next(stuck)
        def forking(index):
            in_child(lambda: "child")
            return index
        print(*al.DataLoader(al.as_dataset(range(4)).transform(forking), 4, num_workers=1))
    """) == ["child"] * 4 + ["[0 1 2 3]"]


@pytest.mark.parametrize(
    "batches",
    [
        "al.DataLoader(range(999))",
        "al.DataLoader(al.Stream(lambda: range(999)).map(abs), steps_per_epoch=999)",
        "al.Stream(lambda: range(999)).map(abs)",
    ],
)
def test_the_parents_iterator_is_an_error_in_the_child_and_a_new_one_works(batches):
    refusal, in_child, in_parent = run_forking(f"""
        source = {batches}
        batches = iter(source)
        next(batches)
        def go_on():
            try:
                return next(batches)
            except RuntimeError as error:
                print(error)
            return len(list(source))
        in_child(go_on)
        print(len(list(batches)))
    """)
    assert "before the process was forked" in refusal
    assert (in_child, in_parent) == ("999", "998")


def test_a_child_does_not_wait_for_a_cached_sample_that_its_parent_was_fetching():
    assert run_forking("""
        parent, asked = os.getpid(), threading.Event()
        class Slow(al.Dataset):
            background = True
            def __len__(self): return 2
            async def get(self, index):
                if index and os.getpid() == parent:
                    asked.set()
                    await asyncio.sleep(3600)
                return index
        cached = Slow().cache("1MB")
        batches = iter(al.DataLoader(cached))
        next(batches)
        asked.wait()
        in_child(lambda: cached[1])
    """) == ["1"]


def test_parent_and_child_both_go_on_reading_from_one_server(serve):
    server = serve({f"{n}.bin": bytes([n]) for n in range(40)})
    assert (
        run_forking(f"""
        import gc
        once = dict(retries=0, hedge=False, idle_timeout=5)
        dataset = al.UrlDataset({sorted(server.urls)!r}, kind="bytes", storage_options=once)
        loader = al.DataLoader(dataset, 4)
        def total():
            found = sum(body[0] for batch in loader for body in batch["bytes"])
            gc.collect()
            return found
        print(total())
        in_child(total)
        print(total())
    """)
        == [str(sum(range(40)))] * 3
    )


def test_a_child_is_not_held_to_the_cap_by_a_call_that_is_stuck_in_its_parent():
    assert run_forking("""
        parent, entered = os.getpid(), threading.Event()
        class Stuck:
            def __len__(self): return 4
            def __getitem__(self, index):
                if os.getpid() == parent:
                    entered.set()
                    threading.Event().wait()
                return index
        dataset = al.as_dataset(Stuck())
        dataset.max_concurrency = 1
        async def give_up():
            call = asyncio.create_task(dataset.get(0))
            await asyncio.to_thread(entered.wait)
            call.cancel()
        asyncio.run(give_up())
        in_child(lambda: dataset[3])
    """) == ["3"]
