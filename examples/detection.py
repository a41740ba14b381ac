"""Train a small detector in torch, on generated shapes or on a dataset in COCO's format."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import aioloader as al

STRIDE = 8


def write_shapes(folder: Path, count: int = 64) -> Path:
    """Images of several sizes, with up to three red, green or blue rectangles."""
    rng, images, objects = np.random.default_rng(0), [], []
    for number in range(count):
        height, width = rng.integers(80, 128, 2).tolist()
        pixels = rng.integers(0, 60, (height, width, 3), np.uint8)
        for colour in rng.permutation(3)[: rng.integers(4)].tolist():
            across, down = rng.integers(16, 32, 2).tolist()
            left, top = rng.integers([width - across, height - down]).tolist()
            pixels[top : top + down, left : left + across, colour] = 255
            box = [left, top, across, down]
            objects.append({"image_id": number, "category_id": colour + 1, "bbox": box})
        Image.fromarray(pixels).save(folder / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg"})
    kinds = [{"id": n, "name": name} for n, name in enumerate(["red", "green", "blue"], 1)]
    file = folder / "instances.json"
    file.write_text(json.dumps({"images": images, "annotations": objects, "categories": kinds}))
    return file


def network(labels: int) -> nn.Module:
    """For each cell of a grid: the distances to a box's four sides, and a score for each label."""
    layers = []
    for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 32, 2), (32, 32, 1)):
        layers += nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()
    return nn.Sequential(*layers, nn.Conv2d(32, 4 + labels, 1))


def loss_of(output: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The cell under a box's centre answers for it. Padded boxes have the label -100."""
    image, place = torch.where((batch["labels"] >= 0) & (batch["iscrowd"] == 0))
    boxes, labels = batch["boxes"][image, place] / STRIDE, batch["labels"][image, place]
    cells = ((boxes[:, :2] + boxes[:, 2:]) / 2).long()
    found = output[image, :, cells[:, 1], cells[:, 0]]
    distances = boxes - (cells + 0.5).repeat(1, 2)
    losses = nn.functional.smooth_l1_loss(found[:, :4], distances, reduction="sum")
    losses += nn.functional.cross_entropy(found[:, 4:], labels, reduction="sum")
    return losses / max(1, len(labels))


def train(coco: al.CocoDataset, steps: int, sheet: str | None) -> None:
    recipe = [
        al.Resize(96, max_size=160),
        al.RandomCrop((80, 80), pad_if_needed=True),
        al.RandomHorizontalFlip(),
        al.DropEmptyBoxes(min_size=2),
        al.ToTensor(),
        al.Normalize(al.IMAGENET_MEAN, al.IMAGENET_STD),
    ]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = al.DataLoader(
        coco.transform(al.Compose(recipe)),
        16,
        shuffle=True,
        steps_per_epoch=steps,
        collate_fn=al.PadCollate(multiple_of=STRIDE),
        output="torch",
        device=device,
    )
    if sheet:
        al.show(loader.peek(), classes=coco.classes).save(sheet)

    torch.manual_seed(0)
    model = network(max(coco.classes) + 1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    print(f"training on {len(coco)} images of {len(coco.classes)} classes")
    for step, batch in enumerate(loader):
        loss = loss_of(model(batch["image"]), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f} on {int(batch['boxes_lengths'].sum())} boxes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", nargs="?")
    parser.add_argument("root", nargs="?", help="default: the folder of the annotations")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--sheet", help="a .png in which to draw the first batch")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        annotations = options.annotations or write_shapes(Path(scratch))
        coco = al.CocoDataset(annotations, options.root or Path(annotations).parent)
        train(coco, options.steps, options.sheet)


if __name__ == "__main__":
    main()
