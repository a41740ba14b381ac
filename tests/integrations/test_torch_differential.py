"""aioloader.torch.DataLoader against torch's own, under one seed."""

import inspect
import random

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

from torch.utils import data  # noqa: E402

from aioloader.torch import DataLoader  # noqa: E402
from tests.integrations import torch_datasets as kinds  # noqa: E402
from tests.integrations.torch_datasets import LENGTH, described, draws, seed_all  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*pin_memory",
)

DATASETS = {
    "global generators": lambda _: kinds.Drawing(),
    "nested samples": lambda _: kinds.Nested(),
    "__getitems__": lambda _: kinds.Bulk(),
    "open file": kinds.OpenFile,
    "sqlite": lambda _: kinds.Sqlite(),
    "h5py": kinds.Hdf5,
    "tensors": lambda _: data.TensorDataset(torch.arange(LENGTH), torch.eye(LENGTH).double()),
    "iterable, split by worker": lambda _: kinds.Split(),
    "iterable, not split": lambda _: kinds.Shuffled(),
}
ORDERS = [
    lambda _: {},
    lambda _: {"shuffle": True},
    lambda _: {"shuffle": True},
    lambda g: {"sampler": data.RandomSampler(range(LENGTH), True, 40, g)},
    lambda g: {"sampler": data.WeightedRandomSampler(range(1, LENGTH + 1), 12, generator=g)},
    lambda g: {"sampler": data.SubsetRandomSampler(range(3, 15), g)},
    lambda _: {"sampler": data.DistributedSampler(range(LENGTH), 2, 1)},
    lambda _: {"sampler": kinds.Lazy()},
    lambda _: {"sampler": kinds.Counting()},
    lambda _: {"batch_sampler": [[3, 1], (2,), [22, 4, 5]]},
]


def random_options(case, is_iterable):
    choose = random.Random(case).choice
    generator = choose([None, torch.Generator().manual_seed(5)])
    options = {} if is_iterable else choose(ORDERS)(generator)
    if "batch_sampler" not in options:
        options["batch_size"] = size = choose([None, 1, 4, 5, 50])
        options["drop_last"] = size is not None and choose([False, True])
    if workers := choose([0, 0, 1, 2, 3]):
        options["prefetch_factor"] = choose([None, 1, 3])
        options["persistent_workers"] = choose([False, True])
        options["worker_init_fn"] = choose([None, kinds.set_offset])
        options["timeout"] = choose([0, 60])
    if options.get("batch_size", 1) is not None:
        options["collate_fn"] = choose([None, None, kinds.collate_with_a_draw, list])
    pin = choose([False, True])
    return {**options, "num_workers": workers, "generator": generator, "pin_memory": pin}


def training(kind, dataset, options):
    """Every batch of two epochs, with what a model would draw between them."""
    seed_all(7)
    loader, seen = kind(dataset, **options), []
    for epoch in range(2):
        if isinstance(loader.sampler, data.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        seen += [described((batch, draws())) for batch in loader]
        seen.append(described(draws()))
    return seen


@pytest.mark.parametrize("name", DATASETS)
def test_batches_and_the_models_draws_are_torchs_over_a_grid_of_options(name, tmp_path, request):
    if name == "h5py":
        pytest.importorskip("h5py", reason="h5py is not installed")
    for number in range(120 if request.config.getoption("--thorough") else 14):
        case = f"{name} {number}", name.startswith("iterable")
        expected = training(data.DataLoader, DATASETS[name](tmp_path), random_options(*case))
        options = {**random_options(*case), "translate": False}
        assert training(DataLoader, DATASETS[name](tmp_path), options) == expected, options


class Echo:
    def __getitem__(self, key):
        return repr(key)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_sampler_may_yield_anything(workers, batch_size):
    keys = ["a", (1, 2), slice(1, 5), [3, [4]], {"k": 1}, None, 2.5, torch.tensor([1, 2]), -1]
    options = {"sampler": keys, "batch_size": batch_size, "num_workers": workers}
    assert training(DataLoader, Echo(), options) == training(data.DataLoader, Echo(), options)


def test_tensors_of_every_kind_arrive_from_a_worker_as_torchs_do():
    dtypes = [torch.bool, torch.uint16, torch.bfloat16, torch.float16, torch.complex64]
    tensors = [torch.ones(size, dtype=dtype) for dtype in dtypes for size in ((), (0, 3), 70_000)]
    tensors += [torch.rand(3, 4).T, torch.rand(2, requires_grad=True), torch.tensor([1j]).conj()]
    ours, theirs = (
        list(kind(tensors, None, num_workers=1)) for kind in (DataLoader, data.DataLoader)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert (found.stride(), found.requires_grad) == (expected.stride(), expected.requires_grad)
        assert described(found) == described(expected)


def test_two_loaders_that_are_zipped_draw_as_torchs_do():
    def zipped(kind):
        seed_all(1)
        loaders = [kind(kinds.Drawing(), 4, True, num_workers=count) for count in (0, 2, 0)]
        return described(list(zip(*loaders, strict=True)))

    assert zipped(DataLoader) == zipped(data.DataLoader)


def test_workers_may_be_spawned():
    options = {"batch_size": 4, "shuffle": True, "num_workers": 1, "persistent_workers": True}
    expected = training(data.DataLoader, kinds.Drawing(), options)
    spawning = {**options, "multiprocessing_context": "spawn"}
    assert training(DataLoader, kinds.Drawing(), spawning) == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_keeps_its_type_and_the_iterator_goes_on(workers):
    def outcomes(kind):
        seed_all(0)
        batches, seen = iter(kind(kinds.Drawing(bad={5, 13}), 4, num_workers=workers)), []
        for _ in range(len(batches) + 1):
            try:
                seen.append(described(next(batches)))
            except (KeyError, StopIteration) as error:
                seen.append((type(error), "no sample" in str(error)))
        return seen

    assert outcomes(DataLoader) == outcomes(data.DataLoader)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datapipe_gives_what_it_does_under_torch(workers):
    def make():
        return data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()

    options = {"batch_size": 3, "num_workers": workers}
    assert training(DataLoader, make(), options) == training(data.DataLoader, make(), options)


def test_the_signature_begins_with_torchs_and_the_attributes_are_the_same():
    def parameters(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    theirs = parameters(data.DataLoader)
    assert parameters(DataLoader)[: len(theirs)] == theirs
    ours, torchs = (kind(range(9), 2, num_workers=1) for kind in (DataLoader, data.DataLoader))
    for name in (name for name in vars(torchs) if not name.startswith("_")):
        same = getattr(ours, name) == getattr(torchs, name)
        assert same or type(getattr(ours, name)) is type(getattr(torchs, name)), name
    assert (len(ours), isinstance(ours, data.DataLoader)) == (5, True)
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(range(9), shuffle=True, sampler=[0])
