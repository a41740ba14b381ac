"""What a notebook's user sees, in a real kernel."""

import ast
import contextlib
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.support import encode, picture, write_files

ROOT = Path(__file__).parents[2]
PATIENCE = 30

SETUP = """
import asyncio, gc, threading, time
import numpy as np, psutil
import aioloader as al
from aioloader.runtime import loops
from tests.support import Numbers, epoch_threads, eventually

class Apart(Numbers):
    background = True

def usage():
    tasks = len(asyncio.all_tasks(loops.background.loop)) + sum(
        "/aioloader/" in task.get_coro().cr_code.co_filename for task in asyncio.all_tasks()
    )
    return len(epoch_threads()), tasks

def held():
    return threading.active_count(), len(asyncio.all_tasks()), psutil.Process().num_fds()

async def at_rest():
    await eventually(lambda: usage() == (0, 0))
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def outputs(self, code, interrupt_on=None):
        found = []

        def collect(message):
            kind, content = message["msg_type"], message["content"]
            if kind in ("stream", "display_data", "execute_result", "error"):
                found.append(content)
            if kind == "stream" and interrupt_on and interrupt_on in content["text"]:
                self.manager.interrupt_kernel()

        self.client.execute_interactive(
            textwrap.dedent(code), output_hook=collect, timeout=PATIENCE, stop_on_error=False
        )
        return found

    def run(self, code):
        outputs = self.outputs(code)
        assert [o for o in outputs if "ename" in o or o.get("name") == "stderr"] == []
        return outputs

    def value(self, code):
        return ast.literal_eval(self.run(code)[-1]["data"]["text/plain"])

    def pages(self, code):
        return [output["data"].get("text/html") for output in self.run(code)]


@contextlib.contextmanager
def started(folder):
    pytest.importorskip("ipykernel", reason="ipykernel is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PLATFORM_DIRS", "1")
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        patch.setenv("AIOLOADER_CACHE", str(folder / "cache"))
        patch.setenv("PYTHONPATH", str(ROOT))
        from jupyter_client import KernelManager
        from jupyter_client.kernelspec import KernelSpecManager

        # With no folders to search, the kernel is this interpreter's.
        manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        manager.start_kernel(cwd=str(folder))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    write_files(folder, {f"photos/{n % 2}/{n}.jpg": encode(picture(40, 50, n)) for n in range(24)})
    write_files(folder, {"rows.jsonl": b'{"a": 1}\n' * 500})
    with started(folder) as running:
        running.run(SETUP)
        yield running


def test_await_async_for_and_for_work_at_the_top_level(kernel):
    batches = [[0, 1], [2, 3], [4]]
    assert kernel.value("await Numbers(5).get(3)") == 3
    assert kernel.value("[b.tolist() async for b in Numbers(5).batch(2)]") == batches
    assert kernel.value("[b.tolist() for b in Apart(5).batch(2)]") == batches
    assert kernel.value("al.as_dataset(range(5))[4], Apart(5).batch(2).peek().tolist()") == (
        4,
        [0, 1],
    )


def test_a_plain_for_that_needs_the_kernels_loop_names_the_way_out(kernel):
    [error] = kernel.outputs("for batch in Numbers(5).batch(2): pass")
    assert "async for" in error["evalue"]


@pytest.mark.parametrize("during", ["a wait", "a step", "an awaiting step"])
@pytest.mark.parametrize(
    ("loop", "kind"), [("async for", "Numbers"), ("async for", "Apart"), ("for", "Apart")]
)
def test_an_interrupt_stops_the_work_and_the_loader_resumes(kernel, loop, kind, during):
    # In a cell that awaits, ipykernel lets a blocking call finish, and cancels at the next await.
    blocking = f"time.sleep({60 if loop == 'for' else 0.2})"
    # Nor does its handler wake a sleeping loop, hence the short sleeps.
    awaiting = "while True: await asyncio.sleep(0.01)"
    step = {"a wait": "pass", "a step": blocking}.get(during, awaiting)
    outputs = kernel.outputs(
        f"""
        dataset = {kind}(10_000, stuck=range(8, 10_000))
        loader = dataset.transform(lambda number: number).batch(4, concurrency=16)
        {loop} batch in loader:
            if batch[0] == 4:
                threading.Timer(0.02, print, ["now"], dict(flush=True)).start()
                {step}
        """,
        interrupt_on="now",
    )
    errors = [output["ename"] for output in outputs if "ename" in output]
    assert errors in (["KeyboardInterrupt"], ["CancelledError"])
    assert kernel.value("await at_rest()\ndataset.in_flight, len(dataset.cancelled) > 0") == (
        0,
        True,
    )
    resumed = """
        dataset.stuck = ()
        loader.load_state_dict(loader.state_dict())
        async for batch in loader:
            break
        batch.tolist()
        """
    assert kernel.value(resumed) == [8, 9, 10, 11]


def test_an_interrupt_gets_through_when_a_batch_is_always_ready(kernel):
    cell = """
        async for batch in al.DataLoader(range(10**9), 4):
            time.sleep(0.002)
            if batch[0] == 40:
                print("now", flush=True)
        """
    assert kernel.outputs(cell, interrupt_on="now")[-1]["ename"] == "CancelledError"
    assert kernel.value("await at_rest()\nusage()") == (0, 0)


@pytest.mark.parametrize("loop", ["async for", "for"])
@pytest.mark.parametrize(
    "data",
    [
        'al.ImageFolder("photos").transform(al.Resize((8, 8)))',
        'al.load_stream("rows.jsonl").map(dict)',
    ],
)
def test_running_a_cell_again_and_again_leaks_nothing(kernel, loop, data):
    def run_again(times):
        for ending in ["break", "raise OSError", "pass"] * times:
            outputs = kernel.outputs(f"loader = {data}.batch(4)\n{loop} b in loader: {ending}")
            assert [output["ename"] for output in outputs] == ["OSError"] * ("raise" in ending)
        return np.array(kernel.value("await at_rest()\nheld()"))

    before = run_again(1)
    # Shared pools and the kernel's own files vary a little. A leak would cost six or more.
    assert (run_again(6) - before <= [3, 0, 3]).all()


def test_show_draws_once_wherever_it_is_called(kernel):
    kernel.run("image = np.zeros((8, 8, 3), np.uint8)")
    for cell in ["al.show(image)", "al.show(image)\ndone = 1", "display(al.show(image))"]:
        [page] = kernel.pages(cell)
        assert page.count("<img") == 1
    assert len(kernel.pages("figure = al.show(image)\nfigure")) == 1
    assert len(kernel.pages("figure = al.show(image)")) == len(kernel.pages("figure")) == 1

    outputs = kernel.run("for n in 1, 2:\n  print(n)\n  al.show([image] * n)")
    assert [output.get("text") or output["data"]["text/plain"] for output in outputs] == [
        *("1\n", "<Figure: 1 image>", "2\n", "<Figure: 2 images>")
    ]


def test_datasets_streams_and_stats_show_as_html(kernel):
    kernel.run("loader = al.DataLoader(range(8), 2)\nbatches = list(loader)")
    cells = {
        "al.as_dataset(range(7))[2:]": "5 samples",
        "al.Stream(range(3)).take(2)": "take(2)",
        "loader.stats()": "8 samples in 4 batches",
        "loader.stats().plot()": "<svg",
    }
    for cell, expected in cells.items():
        [page] = kernel.pages(cell)
        assert expected in page


@pytest.mark.parametrize("source", ["", "photos", "rows.jsonl"])
def test_the_tour_runs_as_it_stands(kernel, source):
    nbformat = pytest.importorskip("nbformat", reason="nbformat is not installed")
    tour = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    nbformat.validate(tour)
    cells = [cell for cell in tour.cells if cell.cell_type == "code"]
    assert [cell.outputs for cell in cells] == [[]] * len(cells)

    kernel.run(f"import os\nos.environ['AIOLOADER_TOUR_SOURCE'] = {source!r}")
    outputs = [output for cell in cells for output in kernel.run(cell.source)]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    kind = {"": "synthetic.images", "photos": "ImageFolder", "rows.jsonl": "JsonDataset"}[source]
    assert all(part in shown for part in [kind, "<audio", "the bottleneck"])
    assert ("<img" in shown) == (source != "rows.jsonl")
    assert kernel.value("import json\n'traceEvents' in json.loads(trace.read_text())")
    kernel.run("trace.unlink()")
