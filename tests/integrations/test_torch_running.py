"""What the drop-in adds to torch's loader, and how its workers live and end."""

import asyncio
import gc
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

import aioloader as al  # noqa: E402
from aioloader.torch import DataLoader  # noqa: E402
from tests.integrations import torch_datasets as kinds  # noqa: E402
from tests.integrations.torch_datasets import described, seed_all  # noqa: E402
from tests.loops import on_every_loop  # noqa: E402
from tests.support import eventually, run_script, script  # noqa: E402

with_and_without_workers = pytest.mark.parametrize("workers", [0, 2])


class Calling:
    def __init__(self, function, length=12):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


def running(pids):
    alive = filter(psutil.pid_exists, pids)
    return [pid for pid in alive if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]


def indices(loader):
    return [batch[0].tolist() for batch in loader]


def test_without_workers_samples_are_read_on_the_callers_thread_and_never_ahead():
    asked = []
    batches = iter(DataLoader(Calling(lambda _: asked.append(threading.get_ident()) or 0), 3))
    assert asked == []
    next(batches)
    assert asked == [threading.get_ident()] * 3


@on_every_loop
async def test_async_for_gives_what_for_gives():
    for workers in (0, 2):
        seed_all(0)
        loader = DataLoader(kinds.Drawing(), 4, True, num_workers=workers)
        found = [batch async for batch in loader]
        seed_all(0)
        assert described(found) == described(list(loader))


async def test_a_cancelled_wait_loses_no_batch_and_the_loop_stays_free():
    batches = aiter(DataLoader(Calling(lambda n: time.sleep(0.02) or n), 2, num_workers=1))
    seen, timeouts = [], 0
    while len(seen) < 12:
        try:
            seen += (await asyncio.wait_for(anext(batches), 0.005)).tolist()
        except TimeoutError:
            timeouts += 1
    await batches.aclose()
    assert (seen, timeouts > 0) == (list(range(12)), True)


@with_and_without_workers
@pytest.mark.parametrize("kind", [kinds.Drawing, kinds.Bulk])
def test_skip_leaves_out_the_samples_that_fail(workers, kind):
    loader = DataLoader(
        kind(8, bad={1, 4, 5}), 2, num_workers=workers, on_error="skip", collate_fn=list
    )
    unwrap = (lambda sample: sample[0][0]) if kind is kinds.Bulk else (lambda sample: sample[0])
    assert [list(map(unwrap, batch)) for batch in loader] == [[0], [2, 3], [6, 7]]
    assert [failure.index for failure in loader.failures] == [1, 4, 5]
    assert isinstance(loader.failures[0].__cause__, KeyError)
    assert (loader.stats().samples, loader.stats().failures) == (5, 3)


def test_replace_takes_substitutes_from_the_sampler_whatever_the_workers():
    def run(workers):
        seed_all(0)
        dataset = kinds.Drawing(bad={2, 4, 6})
        options = {"num_workers": workers, "on_error": "replace"}
        return indices(DataLoader(dataset, 2, sampler=range(0, 16, 2), **options))

    batches = run(0)
    assert (batches == run(2), batches[0][0], batches[2:]) == (True, 0, [[8, 10], [12, 14]])
    assert {*batches[0], *batches[1]} <= {0, 8, 10, 12, 14}
    assert list(map(len, batches)) == [2] * 4


@with_and_without_workers
def test_ranks_keep_every_step_when_a_whole_batch_fails(workers, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = DataLoader(kinds.Drawing(6, bad={2, 3, 5}), 2, num_workers=workers, on_error="skip")
    assert list(map(len, indices(loader))) == [2, 2, 1]


@with_and_without_workers
@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_too_many_failures_end_the_epoch(workers, on_error):
    dataset = kinds.Drawing(300, bad=range(300))
    with pytest.raises(al.TooManyErrors, match="no sample"):
        list(DataLoader(dataset, 8, num_workers=workers, on_error=on_error))


def test_options_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="on_error needs indices"):
        DataLoader(kinds.Split(), on_error="skip")
    with pytest.raises(ValueError, match="on_error must"):
        DataLoader([], on_error="ignore")


@with_and_without_workers
def test_a_stop_iteration_from_the_dataset_is_an_error_and_not_an_end(workers):
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(DataLoader(Calling(lambda n: next(iter(()))), num_workers=workers))


def test_out_of_order_a_slow_batch_holds_up_no_other(tmp_path):
    def first_waits(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    batches = iter(DataLoader(Calling(first_waits), num_workers=2, in_order=False))
    early = [int(next(batches)) for _ in range(10)]
    (tmp_path / "go").touch()
    assert (0 in early, sorted([*early, *map(int, batches)])) == (False, list(range(12)))


def test_a_timeout_is_torchs_error():
    loader = DataLoader(Calling(lambda _: time.sleep(0.6) or 0, 1), num_workers=1, timeout=0.1)
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 0\.1 seconds"):
        list(loader)


def test_a_worker_that_dies_is_an_error_and_the_next_epoch_has_new_ones(tmp_path):
    def dies_once(index):
        if index == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    loader = DataLoader(Calling(dies_once), num_workers=2, persistent_workers=True)
    with pytest.raises(RuntimeError, match="exited unexpectedly: it died of signal 9"):
        list(loader)
    assert list(map(int, loader)) == list(range(12))


def test_errors_in_starting_a_worker_or_sending_a_batch_are_raised():
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(range(4), num_workers=1, worker_init_fn=lambda worker: 1 / worker))
    with pytest.raises(TypeError, match="pickle"):
        list(DataLoader(range(4), num_workers=1, collate_fn=lambda _: threading.Lock()))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_end_with_their_iterator_or_if_persistent_with_the_loader(persistent):
    def first_pids():
        batches = iter(loader)
        return {next(batches)[0][0] for _ in range(2)}

    large = Calling(lambda _: (os.getpid(), bytes(2**20)))  # so that they block in sending
    loader = DataLoader(large, num_workers=2, persistent_workers=persistent, collate_fn=list)
    pids = first_pids()
    assert (len(pids), len(running(pids))) == (2, 2 * persistent)
    assert (first_pids() == pids) == persistent
    loader = None
    gc.collect()
    assert running(pids) == []


def test_after_a_break_persistent_workers_give_the_new_epochs_batches():
    loader = DataLoader(kinds.Drawing(40), 2, num_workers=2, persistent_workers=True)
    firsts = [next(iter(loader)) for _ in range(20)]
    assert {tuple(batch[0].tolist()) for batch in firsts} == {(0, 1)}
    assert len({batch[1][0].item() for batch in firsts}) == 20
    assert sum(indices(loader), []) == list(range(40))  # noqa: RUF017


def test_many_epochs_leave_no_descriptors_even_without_the_collector():
    source = """
        import gc, os, threading, warnings
        from aioloader.torch import DataLoader
        warnings.simplefilter("ignore")
        gc.disable()
        loader, counts = DataLoader(range(9), 4, num_workers=2, collate_fn=list), []
        for _ in range(10):
            list(loader), next(iter(loader))
            counts.append(len(os.listdir("/dev/fd")))
        print(len(set(counts)), "aioloader-replies" in [t.name for t in threading.enumerate()])
    """
    assert run_script(source).split() == ["1", "False"]


def test_the_private_names_that_scripts_use_are_there():
    class Scaled(DataLoader):
        def _get_iterator(self):
            self.failures = 0
            return (10 * batch for batch in super()._get_iterator())

    assert list(map(int, Scaled(range(3)))) == [0, 10, 20]
    loader = DataLoader(Calling(lambda _: os.getpid()), num_workers=1, persistent_workers=True)
    [pid] = set(map(int, loader))
    loader._iterator._shutdown_workers()
    assert (running([pid]), len(list(loader))) == ([], 12)


PROGRAM = """
    import os, torch
    from aioloader.torch import DataLoader
    class Pids:
        def __len__(self): return 1000
        def __getitem__(self, index): return os.getpid()
    batches = iter(DataLoader(Pids(), num_workers=2))
    print(int(next(batches)), int(next(batches)), flush=True)
"""


async def test_workers_end_when_their_parent_is_killed():
    command = script(PROGRAM + "    time.sleep(100)")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:  # noqa: ASYNC220
        pids = list(map(int, parent.stdout.readline().split()))
        assert len(running(pids)) == 2
        parent.kill()
    await eventually(lambda: not running(pids))


def test_a_program_may_end_in_the_middle_of_an_epoch():
    output = run_script(
        PROGRAM.replace("import os", "import warnings; warnings.simplefilter('ignore'); import os")
    )
    assert running(map(int, output.split())) == []


@pytest.mark.usefixtures("no_collections")
@with_and_without_workers
def test_stats_count_samples_and_name_torchs_own_remedy(workers):
    loader = DataLoader(Calling(lambda n: time.sleep(0.01) or n), 3, num_workers=workers)
    assert loader.stats().advice == "Nothing has run yet."
    list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.workers) == (12, 4, workers)
    assert (stats.bottleneck, stats.translated) == ("fetch", False)
    assert "num_workers" in stats.advice
    assert "ran as written: Calling is not torchvision's ImageFolder" in repr(stats)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@with_and_without_workers
def test_pin_memory_pins(workers):
    assert all(
        batch.is_pinned() for batch in DataLoader(range(8), 2, num_workers=workers, pin_memory=True)
    )
