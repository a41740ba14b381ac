import collections
import dataclasses
import pickle
import sys

import numpy as np
import pytest

import aioloader as al
from tests.support import picture, run_script

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(params=["torch", "jax"])
def output(request):
    pytest.importorskip(request.param, reason=f"{request.param} is not installed")
    return request.param


def tensor_type(output):
    return getattr(sys.modules[output], {"torch": "Tensor", "jax": "Array"}[output])


def address(tensor):
    return tensor.data_ptr() if hasattr(tensor, "data_ptr") else tensor.unsafe_buffer_pointer()


def only_batch(value, output):
    return al.DataLoader([0], collate_fn=lambda _: value, output=output).peek()


def test_arrays_become_tensors_wherever_they_sit_and_the_rest_stays(output):
    clip = al.Audio(np.ones((1, 5), np.float32), 8000)
    samples = [
        {"pair": Pair(n, 0.5), "audio": clip, "text": "a", "ids": [n], "maybe": maybe}
        for n, maybe in enumerate([np.ones(2), None])
    ]
    [batch] = al.DataLoader(samples, 2, output=output, device="cpu")
    tensors = [*batch["pair"], batch["audio"].samples, batch["maybe"][0]]
    assert all(isinstance(tensor, tensor_type(output)) for tensor in tensors)
    assert [t.tolist() for t in tensors] == [[0, 1], [0.5, 0.5], [[[1.0] * 5]] * 2, [1, 1]]
    assert (type(batch["pair"]), batch["audio"].sample_rate) == (Pair, 8000)
    assert (batch["text"], batch["ids"], batch["maybe"][1]) == (["a", "a"], [[0], [1]], None)


def test_a_collate_fns_own_containers_keep_their_types(output):
    @dataclasses.dataclass(frozen=True)
    class Example:
        fields: collections.UserDict

    given = Example(collections.UserDict(ids=np.arange(3)))
    batch = only_batch(given, output)
    assert (type(batch), type(batch.fields)) == (Example, collections.UserDict)
    assert isinstance(batch.fields["ids"], tensor_type(output))
    assert isinstance(given.fields["ids"], np.ndarray)


@pytest.mark.parametrize("width", [3, 50_000])
@pytest.mark.parametrize("source", [al.TensorDataset, lambda x: [(row,) for row in x]])
def test_tensors_share_the_collated_memory(output, source, width):
    addresses = {}

    def note(batch):
        addresses[int(batch[0][0, 0])] = batch[0].ctypes.data
        return batch

    rows = np.arange(16, dtype=np.float32).repeat(width).reshape(16, width)
    batches = list(al.DataLoader(source(rows), 2, batch_transform=note, output=output))
    assert [address(batch[0]) for batch in batches] == [addresses[n] for n in range(0, 16, 2)]


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_tensors_kept_from_a_whole_epoch_are_unchanged_at_its_end(output, executor):
    images = al.as_dataset(range(120)).transform(lambda n: np.full((96, 96, 3), n, np.uint8))
    loader = al.DataLoader(images.transform(al.ToTensor()), 4, output=output, executor=executor)
    kept = [batch if step % 2 else batch[1:, 0] for step, batch in enumerate(loader)]
    assert len(list(loader)) == 30
    for step, tensor in enumerate(kept):
        numbers = np.arange(4 * step + (not step % 2), 4 * step + 4)
        found = np.asarray(tensor).reshape(len(numbers), -1)
        np.testing.assert_allclose(found * 255 - numbers[:, None], 0, atol=1e-3)


AWKWARD = {
    "reversed": np.arange(6, dtype="f4")[::-1],
    "read-only": np.frombuffer(np.arange(6, dtype="f4").tobytes(), "f4"),
    "big-endian": np.arange(6, dtype=">i4"),
    "a field of records": np.array([(1, 2.0), (3, 4.0)], "u1,f4")["f1"],
    "broadcast": np.broadcast_to(np.float32(2), (2, 3)),
    "empty": np.zeros((0, 3), "f4"),
    "ulonglong": np.ones(2, np.ulonglong),
    "a scalar": np.float32(3),
    "uint16": np.array([65535], "u2"),
    "bool": np.array([True, False]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_arrays_keep_their_values(output, name):
    batch = only_batch(AWKWARD[name], output)
    assert isinstance(batch, tensor_type(output))
    assert (batch.tolist(), tuple(batch.shape)) == (AWKWARD[name].tolist(), AWKWARD[name].shape)


def test_arrays_that_no_tensor_can_hold_stay_numpys(output):
    given = np.array(["a"]), np.array(["2020-01-01"], "M8[D]"), np.array([None])
    assert all(a is b for a, b in zip(only_batch(given, output), given, strict=True))


def test_torchs_tensors_are_ready_for_autograd_even_if_loaded_in_inference_mode(torch):
    loader = al.DataLoader(np.array([[1.0, 2.0]], np.float32), output="torch")
    with torch.inference_mode():
        [batch] = loader
    batch.mul_(2).requires_grad_().square().sum().backward()
    assert batch.grad.tolist() == [[4, 8]]


def test_jax_differentiates_and_compiles_over_a_batch():
    jax = pytest.importorskip("jax", reason="jax is not installed")
    [batch] = al.DataLoader(np.array([[1.0, 2.0]], np.float32), output="jax", device="auto")
    assert jax.jit(jax.grad(lambda x: (x**2).sum()))(batch).tolist() == [[2, 4]]


def test_an_integer_that_jax_would_wrap_is_an_error():
    pytest.importorskip("jax", reason="jax is not installed")
    assert al.DataLoader([2**31 - 1], output="jax").peek().tolist() == [2**31 - 1]
    with pytest.raises(al.SampleError, match=r"2147483648 doesn't fit.*JAX_ENABLE_X64"):
        al.DataLoader([2**31], output="jax").peek()


def test_jax_batches_go_to_the_device_named_or_to_the_local_ranks():
    pytest.importorskip("jax", reason="jax is not installed")
    source = """
        import jax
        for device in (None, "cpu:2", "auto", jax.devices()[3]):
            print(al.DataLoader([1], output="jax", device=device).peek().device.id)
    """
    four = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "LOCAL_RANK": "1"}
    assert run_script(source, **four).split() == ["0", "2", "1", "3"]


def test_other_devices_of_torch_are_reached_by_a_plain_copy(torch):
    batch = al.DataLoader(al.synthetic.audio(2), 2, output="torch", device="meta").peek()
    assert (batch["audio"].samples.device.type, batch["label"].device.type) == ("meta", "meta")


def test_a_batch_transform_gets_numpy_and_its_result_is_converted(output):
    photos = al.as_dataset([{"image": picture(8, 8, n), "label": n} for n in range(4)])
    loader = al.DataLoader(
        photos.transform(al.ToTensor()), 4, batch_transform=al.MixUp(num_classes=4), output=output
    )
    labels = loader.peek()["label"]
    assert isinstance(labels, tensor_type(output))
    np.testing.assert_allclose(np.asarray(labels).sum(1), 1, rtol=1e-6)


def test_a_loader_with_every_option_pickles(output):
    options = {"device": "cpu", "executor": "process", "numa_node": "auto"}
    loader = pickle.loads(pickle.dumps(al.DataLoader(range(2), 2, output=output, **options)))
    assert [batch.tolist() for batch in loader] == [[0, 1]]


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:99", "'cuda:99' is not available"), ("cuda:x", "must be such as"), (1.5, "such as")],
)
def test_a_device_that_is_not_there_is_refused_at_once(output, device, message):
    with pytest.raises(ValueError, match=message):
        al.DataLoader([1], output=output, device=device)


def test_numpy_has_no_device_but_the_cpu():
    assert al.DataLoader([1], device="cpu").peek().tolist() == [1]
    with pytest.raises(ValueError, match='needs output="torch"'):
        al.DataLoader([1], device="cuda")
    with pytest.raises(ValueError, match="output must be one of"):
        al.DataLoader([1], output="tensorflow")


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_framework_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"aioloader\[{name}\]"):
        al.DataLoader([1], output=name)


def test_a_packed_sequence_keeps_its_sizes_on_the_cpu(torch):
    pack = torch.nn.utils.rnn.pack_sequence
    loader = al.DataLoader([torch.ones(2)], collate_fn=pack, output="torch", device="meta")
    assert (loader.peek().data.device.type, loader.peek().batch_sizes.tolist()) == ("meta", [1, 1])


def test_embeddings_in_bfloat16_or_with_gradients_are_collated(torch):
    rows = torch.rand(4, 3, requires_grad=True)
    dataset = torch.utils.data.TensorDataset(rows.bfloat16(), rows)
    batch = al.DataLoader(dataset, 4, output="torch").peek()
    torch.testing.assert_close(batch, (rows.detach().bfloat16(), rows.detach()), rtol=0, atol=0)


def test_jax_takes_audio_and_bfloat16_into_a_compiled_function():
    jax = pytest.importorskip("jax", reason="jax is not installed")
    sample = al.Audio(np.ones((1, 4), np.float32), 8), np.full(2, 3, jax.numpy.bfloat16)
    batch = al.DataLoader([sample], output="jax").peek()
    assert isinstance(batch[1], jax.Array)
    assert jax.jit(lambda b: b[0].samples.sum() * b[0].sample_rate + b[1].sum())(batch) == 38


def test_a_device_without_float64_gets_float32(torch, monkeypatch):
    def first(**options):
        return next(iter(al.DataLoader([(0.5, 1)] * 2, 2, output="torch", **options)))

    def ones_as_on_mps(*size, dtype, device):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    assert first()[0].dtype == first(device="meta")[0].dtype == torch.float64
    monkeypatch.setattr(torch, "ones", ones_as_on_mps)
    assert [part.dtype for part in first(device="meta")] == [torch.float32, torch.int64]
