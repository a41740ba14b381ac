"""Whole processes: how they end, and what they print when they do."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support import run_script, script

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


def test_exit_in_the_middle_of_native_work_is_clean():
    for _ in range(3):
        output = run_script("""
            from tests.support import encode, picture
            photos = al.as_dataset([al.EncodedImage(encode(picture(900, 900)))] * 999)
            steps = [al.RandomResizedCrop(200), al.ToTensor(), al.Expression("sin(x)")]
            batches = iter(al.DataLoader(photos.transform(al.Compose(steps)), 8))
            print(next(batches).shape)
        """)
        assert output == "(8, 3, 200, 200)\n"


def test_import_starts_no_thread_and_loads_nothing_heavy():
    output = run_script("""
        import threading
        heavy = {"PIL", "numexpr", "simplejpeg", "soundfile", "torch", "tqdm"}
        print(threading.active_count(), heavy & set(sys.modules))
    """)
    assert output == "1 set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_can_load():
    output = run_script("""
        import os, warnings
        warnings.simplefilter("ignore")
        class Opened(al.Dataset):
            def __len__(self): return 4
            async def open(self): pass
            async def get(self, index): return index
        dataset = Opened().transform(lambda n: n + 1)
        dataset[0]
        if os.fork() == 0:
            print(dataset[1], *al.DataLoader(dataset, 4), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "2 [1 2 3 4]\n"
