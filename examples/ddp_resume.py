"""Train on two ranks, kill the job mid-epoch, resume it, and compare with an unbroken run.

It starts torchrun three times. `train` is the part to copy.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import aioloader as al

EPOCHS, SIZE = 2, 16


def train(folder: str | None, checkpoint: Path, kill_after: int | None) -> None:
    dist.init_process_group("gloo")
    photos = al.ImageFolder(folder) if folder else al.synthetic.images(101, num_classes=4)
    steps = [al.RandomResizedCrop(SIZE), al.RandomHorizontalFlip(), al.ToTensor()]
    loader = al.DataLoader(
        photos.transform(al.Compose(steps)),
        batch_size=4,
        shuffle=True,
        rank="auto",
        on_error="skip",  # the ranks still take equal numbers of steps
        output="torch",
    )
    torch.manual_seed(0)
    classes = len(photos.classes) if folder else 4
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE * SIZE, classes))
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    if dist.get_rank() == 0:
        print(f"from epoch {loader.epoch}, step {loader.step} of {len(loader)}", flush=True)

    while loader.epoch < EPOCHS:
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if dist.get_rank() == 0:  # over a dataset, every rank's loader has the same state
                unfinished = checkpoint.with_suffix(".part")
                torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
                unfinished.replace(checkpoint)
                if loader.step == kill_after:
                    os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()
    dist.destroy_process_group()


def launch(folder: str | None, checkpoint: Path, kill_after: int | None = None) -> None:
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [__file__, *([folder] if folder else []), f"--checkpoint={checkpoint}"]
    if kill_after is None:
        subprocess.run(command, check=True)
    else:
        subprocess.run([*command, f"--kill-after={kill_after}"], stderr=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a folder of images for each class")
    parser.add_argument("--checkpoint", type=Path, help="train once, under your own torchrun")
    parser.add_argument("--kill-after", type=int, metavar="STEPS")
    options = parser.parse_args()
    if options.checkpoint:
        return train(options.folder, options.checkpoint, options.kill_after)

    with tempfile.TemporaryDirectory() as scratch:
        unbroken, resumed = Path(scratch, "unbroken.pt"), Path(scratch, "resumed.pt")
        launch(options.folder, unbroken)
        launch(options.folder, resumed, options.kill_after or 3)
        launch(options.folder, resumed)
        weights = [torch.load(path)["model"] for path in (unbroken, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    return print("the resumed run has the same weights")


if __name__ == "__main__":
    main()
