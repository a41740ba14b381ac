import copy
import io
import itertools
import json
import pickle
import random
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

from torch.utils import data  # noqa: E402

from aioloader.torch import DataLoader  # noqa: E402
from tests.integrations import torch_datasets as kinds  # noqa: E402
from tests.integrations.torch_datasets import LENGTH, described, draws, seed_all  # noqa: E402

LOADERS = {
    "shuffled": lambda **more: DataLoader(kinds.Drawing(12), 4, True, **more),
    "generator": lambda **more: DataLoader(
        kinds.Drawing(12), 4, True, generator=torch.Generator().manual_seed(3), **more
    ),
    "with replacement": lambda **more: DataLoader(
        kinds.Drawing(), 30, sampler=data.RandomSampler(range(9), True, 150), **more
    ),
    "distributed": lambda **more: DataLoader(
        kinds.Drawing(), 4, sampler=data.DistributedSampler(range(LENGTH), 2, 1), **more
    ),
    "counting sampler": lambda **more: DataLoader(
        kinds.Drawing(), 4, sampler=kinds.Counting(), **more
    ),
    "skipping": lambda **more: DataLoader(
        kinds.Drawing(8, bad={2, 3, 5}), 2, on_error="skip", **more
    ),
    "replacing": lambda **more: DataLoader(
        kinds.Drawing(8, bad={2, 3}), 3, True, on_error="replace", **more
    ),
    "iterable": lambda **more: DataLoader(kinds.Shuffled(), 6, **more),
    "split iterable": lambda **more: DataLoader(kinds.Split(), 5, **more),
}
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def train(loader, first_epoch=0, model=draws):
    """What was seen at each step and at each epoch's end, with the checkpoint after it."""
    steps = []
    for epoch in range(first_epoch, 2):
        if isinstance(loader.sampler, data.DistributedSampler):
            loader.sampler.set_epoch(epoch)
        for batch in loader:
            steps.append((described((batch, model())), epoch, json.dumps(loader.state_dict())))
        steps.append((None, epoch + 1, json.dumps(loader.state_dict())))
    return steps


def check_resume(make, model=draws):
    seed_all(0)
    first = None, 0, json.dumps(make().state_dict())
    unbroken = train(make(), model=model)
    for cut, (_, epoch, state) in enumerate([first, *unbroken]):
        seed_all(cut + 1)
        loader = make()
        loader.load_state_dict(json.loads(state))
        assert json.dumps(loader.state_dict()) == state
        resumed = train(loader, epoch, model)
        assert [step[0] for step in resumed] == [step[0] for step in unbroken[cut:]], cut
        if len(resumed) > 2:  # a run that is killed twice
            _, epoch, state = resumed[0]
            (loader := make()).load_state_dict(json.loads(state))
            assert [s[0] for s in train(loader, epoch, model)] == [s[0] for s in resumed[1:]], cut


@pytest.mark.parametrize("workers", WORKERS, ids=["own thread", "workers", "persistent"])
@pytest.mark.parametrize("name", LOADERS)
def test_a_resume_at_any_step_gives_the_same_batches_and_draws(name, workers):
    shares_generators = "iterable" in name and not workers
    check_resume(lambda: LOADERS[name](**workers), tuple if shares_generators else draws)


def test_a_loader_that_was_zipped_with_another_resumes():
    seed_all(0)
    loader = DataLoader(range(12), 2, True)
    pairs = zip(loader, data.DataLoader(range(12), 2, True), strict=True)
    next(pairs)
    (resumed := DataLoader(range(12), 2, True)).load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch, _ in pairs] == [batch.tolist() for batch in resumed]


@pytest.mark.parametrize("shared", [False, True])
def test_a_validation_loader_from_the_same_checkpoint_sets_nothing_back(shared):
    def loaders():
        generator = torch.Generator().manual_seed(1) if shared else None
        return [DataLoader(kinds.Drawing(n), 2, True, generator=generator) for n in (6, 4)]

    def run(training, validation):
        for _ in range(3):
            yield from map(described, itertools.chain(training, validation))

    seed_all(0)
    unbroken, resumed = run(*(pair := loaders())), loaders()
    assert len(list(itertools.islice(unbroken, 6))) == 6
    states, expected = [loader.state_dict() for loader in pair], list(unbroken)
    for loader, state in zip(resumed, states, strict=True):
        loader.load_state_dict(state)
    assert list(run(*resumed))[: len(expected)] == expected


def after(steps, loader):
    batches = iter(loader)
    taken = [next(batches) for _ in range(steps)]
    return taken, loader.state_dict(), batches


@pytest.mark.parametrize("workers", WORKERS, ids=["own thread", "workers", "persistent"])
def test_a_load_in_the_middle_of_a_loop_ends_it_and_rolls_back(workers):
    seed_all(0)
    loader = LOADERS["shuffled"](**workers)
    list(loader)
    state, expected = loader.state_dict(), described(list(loader))
    steps = 0
    for _ in loader:
        loader.load_state_dict(state)
        steps += 1
    assert (steps, described(list(loader))) == (1, expected)


def test_a_resume_reads_no_sample_that_was_taken():
    taken, state, _ = after(2, DataLoader(range(LENGTH), 4, True))
    loader = DataLoader(kinds.Drawing(bad=set(torch.cat(taken).tolist())), 4, True)
    loader.load_state_dict(state)
    assert sum(len(batch[0]) for batch in loader) == LENGTH - 8


@pytest.mark.parametrize(("before", "now"), [(0, 2), (2, 0), (2, 3)])
def test_other_workers_give_the_remaining_samples(before, now):
    _, state, rest = after(2, DataLoader(range(LENGTH), 4, True, num_workers=before))
    (loader := DataLoader(range(LENGTH), 4, True, num_workers=now)).load_state_dict(state)
    assert described(list(rest)) == described(list(loader))


def test_a_later_set_epoch_starts_that_epoch():
    def make(kind):
        return kind(range(LENGTH), 4, sampler=data.DistributedSampler(range(LENGTH), 1, 0))

    ours, torchs = make(DataLoader), make(data.DataLoader)
    ours.load_state_dict(after(2, make(DataLoader))[1])
    for loader in (ours, torchs):
        loader.sampler.set_epoch(1)
    assert described(list(ours)) == described(list(torchs))


def test_rank_0s_state_serves_a_distributed_sampler_and_no_other(monkeypatch):
    def make(rank):
        sampler = data.DistributedSampler(range(LENGTH), 2, rank)
        sampler.set_epoch(3)
        return DataLoader(range(LENGTH), 2, sampler=sampler)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    state, shuffled = after(2, make(0))[1], after(2, DataLoader(range(LENGTH), 2, True))[1]
    monkeypatch.setenv("RANK", "1")
    (loader := make(1)).sampler.set_epoch(0)
    loader.load_state_dict(state)
    assert torch.cat(list(loader)).tolist() == list(make(1).sampler)[4:]
    with pytest.raises(ValueError, match="that of rank 0"):
        DataLoader(range(LENGTH), 2, True).load_state_dict(shuffled)


def test_what_would_give_other_samples_is_refused():
    class Unseeded:
        def __iter__(self):
            return iter(random.Random().sample(range(LENGTH), LENGTH))

    state = after(3, DataLoader(range(LENGTH), 4, sampler=Unseeded()))[1]
    (loader := DataLoader(range(LENGTH), 4, sampler=Unseeded())).load_state_dict(state)
    with pytest.raises(ValueError, match="another order"):
        iter(loader)
    for other, message in [
        (DataLoader(range(LENGTH), 5), "batch_size=4"),
        (DataLoader(range(9), 4), f"dataset_size={LENGTH}"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="num_workers=2"):
        LOADERS["iterable"]().load_state_dict(after(1, LOADERS["iterable"](num_workers=2))[1])
    with pytest.raises(ValueError, match="in_order=False"):
        after(1, DataLoader(range(9), num_workers=2, in_order=False))
    with pytest.raises(ValueError, match="same global generator"):
        train(LOADERS["split iterable"]())
    for damaged, message in [({"version": 2}, "Upgrade"), ({"place": {}}, "damaged")]:
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict({**state, **damaged})


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterable_that_has_become_shorter_is_refused(workers):
    state = after(4, DataLoader(kinds.Split(), 5, num_workers=workers))[1]
    (loader := DataLoader(kinds.Shuffled(), 5, num_workers=workers)).load_state_dict(state)
    with pytest.raises(ValueError, match="has fewer"):
        list(loader)


def test_a_state_passes_through_torch_save_and_a_loader_can_be_copied():
    loader = DataLoader(range(9), 2, True, num_workers=2, persistent_workers=True)
    _, state, rest = after(1, loader)
    torch.save(state, file := io.BytesIO())
    twin = pickle.loads(pickle.dumps(copy.deepcopy(loader)))
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert described(list(twin)) == described(list(rest))


def test_a_stored_state_of_version_1_gives_the_batches_that_torch_gave():
    stored = Path(__file__).parent.parent / "stored" / "torch-state-v1.json"
    seed_all(0)
    expected = list(data.DataLoader(kinds.Drawing(), 4, True, num_workers=1))[2:]
    loader = DataLoader(kinds.Drawing(), 4, True, num_workers=1)
    loader.load_state_dict(json.loads(stored.read_text()))
    assert described(list(loader)) == described(expected)
