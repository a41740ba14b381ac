"""Training scripts for the frameworks, run by torchrun: `fit.py FRAMEWORK FOLDER RUN...`.

A run is "unbroken", "killed" or "resumed". Each trains on random data for three epochs.
"""

import copy
import os
import random
import signal
import sys
import warnings
from pathlib import Path

import torch
from torch import distributed, nn
from torchvision import datasets, transforms

import aioloader as al
from aioloader.torch import DataLoader, patch_accelerate

EPOCHS, BATCH = 3, 2
KILL_AT = 8  # an epoch has 6 steps, and the last is short


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 21

    def __getitem__(self, index):
        return {"x": torch.rand(12) + index / 10 + random.random(), "labels": index}


class Sampled(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (Noisy()[random.randrange(21)] for _ in range(11))


def photos(folder):
    steps = [transforms.RandomResizedCrop(2), transforms.ToTensor()]
    return datasets.ImageFolder(folder / "photos", transforms.Compose(steps))


class Model(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(12, 21))

    def forward(self, x, labels):
        logits = self.layers(x)
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def kill_if_due(run, step):
    if run == "killed" and step == KILL_AT:
        distributed.barrier()  # so that the checkpoint is whole
        os.kill(os.getpid(), signal.SIGKILL)


def with_trainer(folder, run, native=False):
    import transformers

    patch_accelerate()

    class Killing(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            kill_if_due(run, state.global_step)

    class OverOurLoader(transformers.Trainer):
        def get_train_dataloader(self):
            rows = al.as_dataset(range(21)).transform(
                lambda n, rng: {"x": rng.random(12, "f") + n / 10, "labels": n}
            )
            return al.DataLoader(rows, BATCH, shuffle=True, rank="auto", output="torch")

    def count_each_once(predictions):
        assert predictions.label_ids.tolist() == list(range(21))
        return {"counted": len(predictions.label_ids)}

    output = folder / ("unbroken" if run == "unbroken" else "broken")
    arguments = transformers.TrainingArguments(
        output,
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        learning_rate=0.05,
        save_steps=KILL_AT,
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    transformers.set_seed(0)
    trainer = (OverOurLoader if native else transformers.Trainer)(
        Model(dropout=0.2),
        arguments,
        train_dataset=Noisy(),
        callbacks=[Killing()],
        compute_metrics=count_each_once,
    )
    trainer.train(resume_from_checkpoint=run == "resumed")
    assert trainer.evaluate(Noisy())["eval_counted"] == 21
    assert trainer.get_eval_dataloader(Noisy()).stats().advice
    return trainer.model


def with_accelerate(folder, run, by_state=False):
    import accelerate

    patch_accelerate()
    accelerate.utils.set_seed(0)
    accelerator = accelerate.Accelerator(cpu=True)
    model = Model(dropout=0.2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    loader = DataLoader(photos(folder), BATCH, shuffle=True, num_workers=1, on_error="skip")
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if by_state:
        accelerator.register_for_checkpointing(loader)
    step = 0
    if run == "resumed":
        accelerator.load_state(folder / "state")
        step = KILL_AT
    for epoch in range(step // len(loader), EPOCHS):
        loader.set_epoch(epoch)
        batches = loader
        if step % len(loader) and not by_state:
            batches = accelerate.skip_first_batches(loader, step % len(loader))
        for images, labels in batches:
            accelerator.backward(model(images, labels)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if (step := step + 1) == KILL_AT and run == "killed":
                accelerator.save_state(folder / "state")
            kill_if_due(run, step)
        assert (batches.stats().translated, batches.on_error) == (True, "skip")

    rows = accelerator.prepare(DataLoader(Noisy(), 4, num_workers=1))
    gathered = [accelerator.gather_for_metrics(batch["labels"]) for batch in rows]
    assert torch.cat(gathered).tolist() == list(range(21))
    assert len(list(copy.deepcopy(rows))) == len(rows)
    for generator in (None, torch.Generator().manual_seed(accelerator.process_index)):
        pair = (DataLoader(range(20), 10, True, generator=generator) for _ in range(2))
        first, second = (accelerator.gather(*one).tolist() for one in accelerator.prepare(*pair))
        assert sorted(first) == sorted(second) == list(range(20))
        assert first != second
    return accelerator.unwrap_model(model)


def with_lightning(folder, run, kind="dataset"):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(dropout=0)  # Lightning doesn't restore torch's generator

        def on_train_batch_start(self, *_):
            kill_if_due(run, self.global_step)

        def training_step(self, batch):
            assert not torch.equal(*self.all_gather(batch["x"]))
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches in (18, -1)
            return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)

    lightning.seed_everything(0, workers=True, verbose=False)
    if kind == "stream":
        rows = al.Stream(range(21)).shuffle(5)
        rows = rows.map(lambda n, rng: {"x": rng.random(12, "f") + n / 10, "labels": n})
        loader = al.DataLoader(rows, BATCH, rank="auto", steps_per_epoch=6, output="torch")
    elif kind == "iterable":
        loader = DataLoader(Sampled(), BATCH, num_workers=1, persistent_workers=True)
    else:
        loader = DataLoader(Noisy(), BATCH, shuffle=True, num_workers=1)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder / run, "{step}", every_n_train_steps=KILL_AT
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        max_epochs=EPOCHS,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module, checkpoint = Module(), folder / "killed" / f"step={KILL_AT}.ckpt"
    trainer.fit(module, loader, ckpt_path=checkpoint if run == "resumed" else None)
    return module


FRAMEWORKS = {
    "trainer": with_trainer,
    "trainer, al.DataLoader": lambda *given: with_trainer(*given, native=True),
    "accelerate": with_accelerate,
    "accelerate, by state": lambda *given: with_accelerate(*given, by_state=True),
    "lightning": with_lightning,
    "lightning, stream": lambda *given: with_lightning(*given, "stream"),
    "lightning, iterable": lambda *given: with_lightning(*given, "iterable"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    framework, folder, *runs = sys.argv[1:]
    for run in runs:
        weights = FRAMEWORKS[framework](Path(folder), run).state_dict()
        assert distributed.get_world_size() == 2
        torch.save(weights, Path(folder) / f"{run}-{distributed.get_rank()}.pt")
    distributed.barrier()
