import gc
import importlib
import json
import logging
import pickle
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

import aioloader as al
from tests.support import epoch, flat, with_draw

lightning = pytest.importorskip("lightning", reason="Lightning is not installed")
torch = pytest.importorskip("torch")

from aioloader.torch import DataLoader  # noqa: E402

# Lightning's advice on workers, checkpoints and logging, and its use of old calls in torch.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

LOADERS = {
    "dataset": lambda: al.DataLoader(
        al.as_dataset(range(7)).transform(with_draw), 2, shuffle=True, output="torch"
    ),
    "stream": lambda: al.DataLoader(
        al.Stream(range(7)).shuffle(4).transform(with_draw), 2, output="torch"
    ),
    "cycled stream": lambda: al.DataLoader(
        al.Stream(range(5)).shuffle(4).transform(with_draw), 2, steps_per_epoch=4, output="torch"
    ),
}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = []

    def training_step(self, batch):
        self.seen.append([part.tolist() for part in batch])
        return self.weight.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, folder, *, checkpoint=None, saving=None, validate=False, model=None, **options):
    callbacks = []
    if saving is not None:
        save = lightning.pytorch.callbacks.ModelCheckpoint
        callbacks = [save(folder, "{step:02d}", save_top_k=-1, **saving)]
    trainer = lightning.Trainer(
        **{"max_epochs": 3, **options},
        accelerator="cpu",
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
    )
    model = model or Recorder()
    validation = al.DataLoader(al.Stream(range(4)), 2, output="torch") if validate else None
    trainer.fit(model, loader, validation, ckpt_path=checkpoint)
    return model.seen


def by_hand(make, steps=None):
    loader = make()
    return [batch for _ in range(3) for batch in epoch(loader)[:steps]]


CHECKPOINTS = {
    "each step": ({"every_n_train_steps": 1}, {}, 12),
    "each step, with validation": ({"every_n_train_steps": 1}, {"validate": True}, 12),
    "each epoch": ({}, {}, 3),
    "each epoch, with validation": ({}, {"validate": True}, 3),
    "each validation": ({}, {"validate": True, "val_check_interval": 2}, 6),
}


@pytest.mark.parametrize("when", CHECKPOINTS)
@pytest.mark.parametrize("kind", LOADERS)
def test_a_fit_resumed_from_any_checkpoint_sees_the_remaining_batches(kind, when, tmp_path):
    make, expected = LOADERS[kind], by_hand(LOADERS[kind])
    saving, options, count = CHECKPOINTS[when]
    assert fit(make(), tmp_path, saving=saving, **options) == expected
    checkpoints = sorted(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) == count
    for path in checkpoints:
        done = int(path.stem.removeprefix("step="))
        assert fit(make(), tmp_path, checkpoint=path, **options) == expected[done:], done


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_epochs_that_lightning_cuts_short_resume_too(kind, tmp_path):
    make, expected = LOADERS[kind], by_hand(LOADERS[kind], 2)
    saving = {"every_n_train_steps": 1}
    assert fit(make(), tmp_path, saving=saving, limit_train_batches=2) == expected
    for done, path in enumerate(sorted(tmp_path.glob("*.ckpt")), 1):
        assert fit(make(), tmp_path, checkpoint=path, limit_train_batches=2) == expected[done:]


@pytest.mark.parametrize("kind", ["dataset", "stream"])
def test_a_loader_made_anew_for_each_epoch_gets_that_epochs_order(kind, tmp_path):
    class MakingAnew(Recorder):
        def train_dataloader(self):
            return LOADERS[kind]()

    seen = fit(None, tmp_path, model=MakingAnew(), reload_dataloaders_every_n_epochs=1)
    assert seen == by_hand(LOADERS[kind])


class Estimating(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # as for OneCycleLR
        return super().configure_optimizers()


def check_every_checkpoint(make, folder, saving, model=Recorder, **options):
    def run(**more):
        torch.manual_seed(0)
        return fit(make(), folder, model=model(), **options, **more)

    unbroken, checkpoints = run(saving=saving), sorted(folder.glob("*.ckpt"))
    assert len(checkpoints) >= 3
    for path in checkpoints:
        done = int(path.stem.removeprefix("step="))
        assert run(checkpoint=path) == unbroken[done:], done
    return unbroken


@pytest.mark.parametrize("when", ["each step", "each epoch"])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_resume_is_exact_after_the_number_of_steps_was_asked_for(kind, when, tmp_path):
    seen = check_every_checkpoint(LOADERS[kind], tmp_path, CHECKPOINTS[when][0], Estimating)
    assert seen == by_hand(LOADERS[kind])


class Drawn(torch.utils.data.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return index, torch.rand(())


class DrawnInSequence(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (Drawn()[int(index)] for index in torch.randperm(7))


DROP_INS = {
    "own thread": lambda: DataLoader(Drawn(), 2, shuffle=True),
    "generator": lambda: DataLoader(Drawn(), 2, True, generator=torch.Generator().manual_seed(1)),
    "workers": lambda: DataLoader(Drawn(), 2, True, num_workers=2, persistent_workers=True),
    "iterable": lambda: DataLoader(DrawnInSequence(), 2),
    "iterable in a worker": lambda: DataLoader(DrawnInSequence(), 2, num_workers=1),
}


@pytest.mark.parametrize("when", CHECKPOINTS)
@pytest.mark.parametrize("kind", DROP_INS)
def test_the_drop_in_resumes_from_any_checkpoint_with_the_same_draws(kind, when, tmp_path):
    saving, options, _ = CHECKPOINTS[when]
    model = Estimating if options else Recorder
    seen = check_every_checkpoint(DROP_INS[kind], tmp_path, saving, model, **options)
    orders = [flat(batch[0] for batch in seen[first : first + 4]) for first in (0, 4, 8)]
    assert [sorted(order) for order in orders] == [list(range(7))] * 3
    assert (len(set(map(tuple, orders))), len(set(flat(batch[1] for batch in seen)))) == (3, 21)


@pytest.mark.parametrize("kind", ["own thread", "iterable"])
def test_the_drop_in_resumes_epochs_that_are_cut_short(kind, tmp_path):
    saving = {"every_n_train_steps": 1}
    assert len(check_every_checkpoint(DROP_INS[kind], tmp_path, saving, limit_train_batches=2)) == 6


class Sampling:
    def __len__(self):
        return 4

    def __iter__(self):
        return (random.sample(range(7), 2) for _ in range(4))


class Reloading(Recorder):
    def train_dataloader(self):
        return DROP_INS["own thread"]()


def test_lazy_samplers_and_loaders_that_are_made_anew_resume_too(tmp_path):
    saving, make = {"every_n_train_steps": 1}, lambda: DataLoader(Drawn(), batch_sampler=Sampling())
    check_every_checkpoint(make, tmp_path / "lazy", saving)
    anew = {"model": Reloading, "reload_dataloaders_every_n_epochs": 1}
    seen = check_every_checkpoint(lambda: None, tmp_path / "anew", saving, **anew)
    assert len(set(flat(batch[1] for batch in seen))) == 21


class SharedOrder(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        yield from ((n,) for n in random.sample(range(12), 12)[worker.id :: worker.num_workers])


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_the_user_seeds_alike_still_share_one_order(persistent, tmp_path):
    def make():
        options = {"worker_init_fn": lambda _: random.seed(7), "persistent_workers": persistent}
        return DataLoader(SharedOrder(), 3, num_workers=2, **options)

    seen = flat(flat(check_every_checkpoint(make, tmp_path, {"every_n_train_steps": 3})))
    assert [sorted(seen[first : first + 12]) for first in (0, 12, 24)] == [list(range(12))] * 3
    assert (seen[:12] != seen[12:24]) == persistent


def test_two_loaders_and_two_fits_share_an_order_only_where_torchs_would(tmp_path):
    def orders(*generators):
        loaders = [DataLoader(range(20), 20, True, generator=one) for one in generators]
        return list(map(tuple, fit(loaders, tmp_path, max_epochs=1)[0]))

    def seeded():
        return torch.Generator().manual_seed(1)

    shared = seeded()
    assert len({*orders(None, None), *orders(None, None), *orders(shared, shared)}) == 6
    assert len(set(orders(seeded(), seeded()))) == 1


def test_a_checkpoint_at_an_epochs_end_may_go_on_with_other_data(tmp_path):
    fit(LOADERS["dataset"](), tmp_path, saving={}, max_epochs=1)
    other = al.DataLoader(al.TensorDataset(np.arange(3)), 3, output="torch")
    assert fit(other, tmp_path, checkpoint=tmp_path / "step=04.ckpt") == [[[0, 1, 2]]] * 2


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_each_package_gets_a_callback_of_its_own_kind_that_can_be_pickled(package):
    module = importlib.import_module(package)
    [callback] = pickle.loads(pickle.dumps(module.Trainer(barebones=True))).callbacks
    assert isinstance(callback, module.Callback)


def test_after_a_fit_nothing_of_it_is_kept(tmp_path):
    loader = LOADERS["dataset"]()
    fit(loader, tmp_path, max_epochs=1)
    loader = weakref.ref(loader)
    gc.collect()
    assert loader() is None


@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", "float32"), ("bf16-true", "bfloat16")]
)
def test_a_batch_of_audio_survives_being_moved_and_converted(tmp_path, precision, dtype):
    class Listening(Recorder):
        def training_step(self, batch):
            self.seen.append(batch["audio"].samples)
            return self.weight.sum()

    loader = al.DataLoader(al.synthetic.audio(2), 2, output="torch")
    [samples] = fit(loader, tmp_path, model=Listening(), max_epochs=1, precision=precision)
    expected = torch.from_numpy(al.synthetic.audio(2)[1]["audio"].samples)
    torch.testing.assert_close(samples[1], expected.to(getattr(torch, dtype)), rtol=0, atol=0)


DDP = """
import sys, pathlib, lightning, torch, aioloader as al

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []
    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

model, loader = Model(), al.DataLoader(range(7), 2, rank="auto", output="torch")
trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, barebones=True)
trainer.fit(model, loader)
pathlib.Path(f"rank{trainer.global_rank}").write_text(str(model.seen))
trainer.strategy.barrier()
"""


def test_a_loader_made_before_lightning_starts_its_ranks_is_split_among_them(put, tmp_path):
    command = [sys.executable, put("fit.py", DDP)]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=100)
    seen = [(tmp_path / f"rank{rank}").read_text() for rank in range(2)]
    assert seen == ["[0, 2, 4, 6]", "[1, 3, 5, 0]"]


def test_a_stream_that_two_ranks_began_is_finished_by_one(put, tmp_path):
    stream = "al.Stream(range(20)).shuffle(4), 2, even=False"
    saving = "lightning.pytorch.callbacks.ModelCheckpoint('.', 'two', every_n_train_steps=2)"
    program = DDP.replace("range(7), 2", stream).replace("max_epochs=1", "max_steps=2")
    program = program.replace("barebones=True", f"logger=False, callbacks=[{saving}]")
    subprocess.run([sys.executable, put("fit.py", program)], cwd=tmp_path, check=True, timeout=100)
    seen = flat(json.loads((tmp_path / f"rank{rank}").read_text()) for rank in range(2))
    loader = al.Stream(range(20)).shuffle(4).batch(2, output="torch")
    rest = fit(loader, tmp_path, checkpoint=tmp_path / "two.ckpt", max_epochs=1)
    assert len(seen) == 8
    assert sorted(seen + flat(rest)) == list(range(20))


@pytest.mark.parametrize(
    "make",
    [
        lambda: al.DataLoader(al.TensorDataset([1, 2]), ordered=False, output="torch"),
        lambda: al.DataLoader(al.Stream(iter([(1,), (2,)])), output="torch"),
    ],
)
def test_a_loader_that_has_no_state_costs_no_checkpoint(make, tmp_path):
    assert len(fit(make(), tmp_path, saving={"every_n_train_steps": 1}, max_epochs=1)) == 2
    with pytest.warns(UserWarning, match="its epoch restarts"):
        fit(make(), tmp_path, checkpoint=tmp_path / "step=01.ckpt", max_epochs=1)
    with pytest.raises(ValueError, match="save"):
        make().state_dict()
