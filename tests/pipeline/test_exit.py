"""Whole processes: how they end, and what they print when they do."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support import encode, picture, run_script, script

HOUR_LONG = """
class Slow(al.Dataset):
    background = {background}
    def __len__(self):
        return 1000
    async def close(self):
        print("closed")
    async def get(self, index):
        if index >= 4:
            try:
                await asyncio.sleep(3600)
            except asyncio.CancelledError:
                print("cancelled")
                raise
        return index

loader = al.DataLoader(Slow(), 4)
"""
CONSUMERS = {
    "async for": """
async def main():
    async for batch in loader:
        {body}
def run():
    asyncio.run(main())
""",
    "for": """
def run():
    for batch in loader:
        {body}
""",
}


def program(consumer, background, body):
    return HOUR_LONG.format(background=background) + CONSUMERS[consumer].format(body=body)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_break_with_hour_long_gets_exits_in_silence(consumer, background):
    lines = run_script(program(consumer, background, "time.sleep(0.1); break") + "run()").split()
    assert set(lines[:-1]) == {"cancelled"}
    assert lines[-1] == "closed"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("step", ["pass", "time.sleep(0.5)"])
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_ctrl_c_gives_one_traceback_and_a_valid_state(consumer, step):
    source = "import json, signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    source += program(consumer, False, f"print('step', flush=True); {step}")
    source += """
try:
    run()
except KeyboardInterrupt as error:
    print(json.dumps(loader.state_dict()))
    raise error from None
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(source), **pipes) as process:
        assert process.stdout.readline() == "step\n"
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=20)
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")
    assert json.loads(output[output.index("{") : output.index("}") + 1])["position"] == 4


@pytest.mark.parametrize("where", ["Stuck()", "al.as_dataset(range(9)).transform(stick)"])
def test_a_stuck_thread_does_not_block_exit(where):
    output = run_script(f"""
        def stick(index):
            if index == 5:
                time.sleep(3600)
            return index
        class Stuck:
            def __len__(self): return 9
            def __getitem__(self, index): return stick(index)
        batches = iter(al.DataLoader({where}, num_workers=2))
        print(next(batches))
        time.sleep(0.1)
    """)
    assert output == "[0]\n"


def long_clips(folder):
    import soundfile

    noise = np.random.default_rng(0).integers(-200, 200, (44100 * 600, 2), np.int16)
    soundfile.write(folder / "0.flac", noise, 44100)
    return ".flac", "al.load(folder).transform(al.ToMono()), 1"


def huge_images(folder):
    (folder / "0.png").write_bytes(encode(picture(4000, 5000), "PNG", compress_level=1))
    steps = "al.Compose([al.Resize(2000), al.ToTensor(), al.Expression('sin(x)')])"
    return ".png", f"al.load(folder).transform({steps}), 1"


def large_row_groups(folder):
    parquet = pytest.importorskip("pyarrow.parquet", reason="pyarrow is not installed")
    import pyarrow

    numbers = np.random.default_rng(0).integers(0, 10**6, (8, 10**6))
    table = pyarrow.table({f"column {n}": values for n, values in enumerate(numbers)})
    parquet.write_table(table, folder / "0.parquet", compression="gzip", compression_level=1)
    return ".parquet", "al.load(folder), 4096, shuffle='blocks'"


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("write", [long_clips, huge_images, large_row_groups])
def test_exit_in_the_middle_of_heavy_decoding_is_clean(write, tmp_path, request):
    ending, arguments = write(tmp_path)
    for number in range(1, 24):
        (tmp_path / f"{number}{ending}").hardlink_to(tmp_path / f"0{ending}")
    delays = np.random.default_rng(0).uniform(0, 0.3, 17 if request.config.option.thorough else 1)
    for delay in delays:
        output = run_script(f"""
            folder = {str(tmp_path)!r}
            for batch in al.DataLoader({arguments}, num_workers=4):
                time.sleep({delay})
                break
            print("ended")
        """)
        assert output == "ended\n"


def test_exit_waits_for_a_thread_that_is_still_computing():
    output = run_script("""
        import threading
        computing = threading.Event()
        def compute(index):
            if index == 1:
                computing.set()
                until = time.thread_time() + 2
                while time.thread_time() < until:
                    np.sort(np.arange(10**5)[::-1])
                print("finished")
            return index
        batches = iter(al.DataLoader(al.as_dataset(range(2)).transform(compute), num_workers=2))
        next(batches)
        computing.wait()
    """)
    assert output == "finished\n"


def test_import_starts_no_thread_and_loads_nothing_heavy():
    output = run_script("""
        import threading
        heavy = {"PIL", "numexpr", "simplejpeg", "soundfile", "torch", "tqdm"}
        print(threading.active_count(), heavy & set(sys.modules))
    """)
    assert output == "1 set()\n"
