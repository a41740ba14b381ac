import logging
import subprocess
import sys

import pytest

import aioloader as al
from tests.support import epoch, with_draw

lightning = pytest.importorskip("lightning", reason="Lightning is not installed")
torch = pytest.importorskip("torch")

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
    class Reloading(Recorder):
        def train_dataloader(self):
            return LOADERS[kind]()

    seen = fit(None, tmp_path, model=Reloading(), reload_dataloaders_every_n_epochs=1)
    assert seen == by_hand(LOADERS[kind])


def test_a_batch_of_audio_survives_being_moved_to_the_device(tmp_path):
    class Listening(Recorder):
        def training_step(self, batch):
            self.seen.append(batch["audio"].samples)
            return self.weight.sum()

    loader = al.DataLoader(al.synthetic.audio(2), 2, output="torch")
    [samples] = fit(loader, tmp_path, model=Listening(), max_epochs=1)
    assert torch.equal(samples[1], torch.from_numpy(al.synthetic.audio(2)[1]["audio"].samples))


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
