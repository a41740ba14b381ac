"""Each example as a user runs it: as it stands, and on files named by an argument."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import encode, picture, write_files

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    return result.stdout


def last(pattern, output):
    return tuple(map(float, re.findall(pattern, output)[-1]))


def photos(count):
    return {f"class{n % 2}/{n}.jpg": encode(picture(70 + n, 90, n % 2)) for n in range(count)}


ACCURACY = r"(\d+) of (\d+) right, after training on (\d+)"


def test_a_network_learns_generated_digits(torch):
    right, tested, _ = last(ACCURACY, run("mnist.py"))
    assert right / tested > 0.8


def test_a_network_trained_on_8000_of_mnist_gets_95_percent_of_the_rest(torch, data):
    pytest.importorskip("pyarrow", reason="the `parquet` extra is not installed")
    output = run("mnist.py", data / "mnist" / "mnist-test-hf.parquet", "--epochs=3")
    right, *sizes = last(ACCURACY, output)
    assert sizes == [2000, 8000]
    assert right >= 1900


@pytest.mark.timeout(300)
@pytest.mark.parametrize("own_data", [False, True])
def test_two_ranks_killed_and_resumed_end_with_the_same_weights(torch, tmp_path, own_data):
    files = photos(41)  # so the last step has one sample for each rank
    files |= {name: files[name][:600] for name in list(files)[::4]}
    output = run("ddp_resume.py", *[write_files(tmp_path, files)] * own_data)
    steps = 6 if own_data else 13
    starts = [f"from epoch 0, step {step} of {steps}" for step in (0, 0, 3)]
    assert output.splitlines() == [*starts, "the resumed run has the same weights"]


def test_a_dataset_over_a_shared_session(serve, put):
    assert "100 samples in 4 batches," in run("shared_session.py")
    server = serve(photos(5))
    listed = put("urls.txt", "\r\n".join([*server.urls, f"{server.url}/gone.jpg"]))
    assert "5 samples in 1 batches, 1 failed" in run("shared_session.py", listed)


def test_a_service_answers_a_lone_request_and_batches_a_burst(put):
    output = run("live_batching.py")
    assert output.startswith("100 of 100 right; batches by size: {1: ")
    assert max(map(int, re.findall(r"(\d+): \d", output))) > 1
    assert run("live_batching.py", put("a.txt", "a b\n\nc é d\n")).startswith("2 of 2 right")


@pytest.mark.parametrize("own_data", [False, True])
def test_bucketing_speech_saves_padding(own_data, request):
    folder = [request.getfixturevalue("data") / "audio" / "fsdd"] if own_data else []
    bucketed, shuffled = last(r"(\d+)% by length, (\d+)% random", run("speech_buckets.py", *folder))
    assert bucketed < 15 < shuffled


@pytest.mark.parametrize("own_data", [False, True])
def test_corpora_are_mixed_by_tokens_packed_and_resumed(own_data, put):
    rows = "".join(json.dumps({"text": "word " * n}) + "\n" for n in range(1, 40))
    sources = [put("a.jsonl", rows), put("b.txt", "short\nlines\n" * 50)] * own_data
    output = run("llm_packing.py", *sources)
    assert re.findall(r"(\d+)%", output) == ["75", "25"]
    assert "the same last 15 batches" in output


@pytest.mark.parametrize("own_data", [False, True])
def test_a_model_is_tuned_on_packed_examples(torch, own_data, put):
    rows = (json.dumps({"question": "why? " * n, "answer": "so " * n}) for n in range(1, 30))
    output = run("fine_tuning.py", *[put("a.jsonl", "\n".join(list(rows) * 9))] * own_data)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 2
    assert float(re.search(r"([\d.]+)% padding", output)[1]) < 5


def test_a_crawl_is_embedded_batch_by_batch_and_resumed():
    output = run("crawl_and_embed.py")
    assert "300 paragraphs of 100 pages, each once" in output
    assert "fetched 4 pages again" in output


@pytest.mark.parametrize("own_data", [False, True])
def test_urls_are_ingested_and_trained_on(torch, own_data, serve, put):
    rows = [f"{url};{'dog' if n % 2 else 'cat'}\n" for n, url in enumerate(serve(photos(40)).urls)]
    arguments = [put("links.csv", "URL;Label\n" + "".join(rows)), "--allow-private"] * own_data
    output = run("ingest_and_train.py", *arguments)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert f"on {40 if own_data else 200} photos" in output
    assert losses[-1] < losses[0] / 2


def test_a_detector_learns_generated_shapes(torch, tmp_path):
    output = run("detection.py", "--sheet", tmp_path / "sheet.png")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 4
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")


def test_a_detector_trains_on_coco(torch, data):
    coco = data / "coco"
    output = run("detection.py", coco / "annotations/instances_val2017.json", coco / "val2017")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert "on 50 images of 80 classes" in output
    assert losses[-1] < losses[0] * 0.8


def test_a_network_learns_from_clips_which_way_a_square_moves(torch):
    pytest.importorskip("av", reason="the `video` extra is not installed")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", run("video.py"))]
    assert losses[-1] < losses[0] / 2
