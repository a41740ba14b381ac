"""On a GPU. Without one, only the order of the calls and the arithmetic can be checked."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import aioloader as al
from aioloader.pipeline.outbox import Outbox
from tests.support import eventually, picture

torch = pytest.importorskip("torch", reason="torch is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

STEPS = al.Compose([al.ToTensor(), al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD)])
PIXELS = np.stack([picture(80, 72, seed) for seed in range(12)])
EXPECTED = ((PIXELS / 255 - al.IMAGENET_MEAN) / al.IMAGENET_STD).transpose(0, 3, 1, 2)
SOURCES = {
    "samples": lambda: al.as_dataset([{"image": one, "label": n} for n, one in enumerate(PIXELS)]),
    "arrays": lambda: al.TensorDataset(image=PIXELS, label=np.arange(12)),
    "stream": lambda: SOURCES["samples"]().stream(),
}


def check(batches):
    images = torch.cat([batch["image"] for batch in batches]).cpu()
    assert images.dtype == torch.float32
    np.testing.assert_allclose(images, EXPECTED, atol=1e-5)
    assert torch.cat([batch["label"] for batch in batches]).tolist() == list(range(12))


@needs_gpu
@pytest.mark.parametrize("batch_transform", [None, dict])
@pytest.mark.parametrize("source", SOURCES)
def test_batches_arrive_normalised_on_the_gpu(source, batch_transform):
    options = {"output": "torch", "device": "cuda", "numa_node": "auto"}
    dataset = SOURCES[source]().transform(STEPS)
    batches = list(al.DataLoader(dataset, 4, batch_transform=batch_transform, **options))
    assert all(value.is_cuda for batch in batches for value in batch.values())
    check(batches)


@needs_gpu
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_step_reads_its_own_batch_while_later_ones_are_copied(own_stream):
    rows = np.arange(200, dtype=np.float32).repeat(2**18).reshape(200, -1)
    extremes = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in al.DataLoader(rows, 4, output="torch", device="cuda"):
            torch.cuda._sleep(20_000_000)  # the host runs ahead, and frees the batch meanwhile
            extremes.append(torch.stack(batch.aminmax(dim=1), 1))
        assert torch.cat(extremes).tolist() == [[n, n] for n in range(200)]


@needs_gpu
def test_auto_takes_the_local_ranks_gpu(monkeypatch):
    last = torch.cuda.device_count() - 1
    monkeypatch.setenv("LOCAL_RANK", str(last))
    assert al.DataLoader([1], output="torch", device="auto").peek().device.index == last


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_an_error():
    assert al.DataLoader([1], output="torch", device="auto").peek().device.type == "cpu"
    with pytest.raises(ValueError, match="torch finds no CUDA GPU"):
        al.DataLoader([1], output="torch", device="cuda")


@pytest.fixture
def calls(monkeypatch):
    """Stands in for CUDA, with the CPU as the device, and lists what was asked of it."""
    from aioloader.outputs import cuda

    calls, move = [], torch.Tensor.to

    def to(tensor, where, **options):
        if options.get("non_blocking") and tensor.ndim == 4:
            calls.append(("copy", tensor.dtype))
        return move(tensor, where)

    side = SimpleNamespace(record_event=object)
    current = SimpleNamespace(wait_event=lambda _: calls.append("wait"))
    monkeypatch.setattr(cuda, "_side_stream", lambda _: side)
    monkeypatch.setattr(cuda.CudaOutput, "_pinned", lambda _, n, dtype: torch.empty(n, dtype=dtype))
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: calls.append("keep"))
    monkeypatch.setattr("aioloader.loader.choose_output", lambda *_: cuda.CudaOutput("cpu"))
    return calls


@pytest.mark.parametrize(("batch_transform", "sent"), [(None, torch.uint8), (dict, torch.float32)])
@pytest.mark.parametrize("source", SOURCES)
def test_images_travel_as_bytes_unless_a_batch_transform_needs_floats(
    calls, source, batch_transform, sent
):
    dataset = SOURCES[source]().transform(STEPS)
    check(list(al.DataLoader(dataset, 4, batch_transform=batch_transform)))
    assert [call[1] for call in calls if call[0] == "copy"] == [sent] * 3


async def test_copies_run_one_batch_ahead_and_no_further(calls, monkeypatch):
    # `stats` counts a batch a moment before it can be taken.
    ready, put = set(), Outbox.put
    monkeypatch.setattr(Outbox, "put", lambda box, batch: (put(box, batch), ready.add(batch.turn)))
    loader = al.DataLoader(SOURCES["samples"]().transform(STEPS), 2, prefetch=4)
    batches, copy = aiter(loader), ("copy", torch.uint8)
    await anext(batches)
    await eventually(lambda: ready >= set(range(5)))
    await anext(batches)
    assert calls.count(copy) == 3
    calls.clear()
    await anext(batches)
    assert calls == ["wait", "keep", "keep", copy]


def test_a_collate_fns_tensors_keep_their_layout(calls):
    images = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    batch = al.DataLoader([0], collate_fn=lambda _: (images, images[:, ::2])).peek()
    assert batch[0].stride() == images.stride()
    assert batch[1].tolist() == images[:, ::2].tolist()
