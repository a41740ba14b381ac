"""From a list of URLs to shards, and from the shards to a trained classifier in torch."""

import argparse
import asyncio
import csv
import tempfile
from pathlib import Path

import torch
from photo_server import serving
from torch import nn

import aioloader as al

SIZE = 32


async def ingest(links: str | None, output: Path, allow_private: bool) -> None:
    options = {"size": 2 * SIZE, "keep": ["label"], "shard_size": 100}
    if links:
        return print(await al.ingest(links, output, allow_private=allow_private, **options))
    async with serving(200) as rows:
        with tempfile.NamedTemporaryFile("w", suffix=".csv", newline="") as listed:
            table = csv.DictWriter(listed, ["url", "label"])
            table.writeheader()
            table.writerows([*rows, {"url": rows[0]["url"] + ".gone", "label": 0}])
            listed.flush()
            return print(await al.ingest(listed.name, output, allow_private=True, **options))


def train(shards: Path) -> None:
    described = al.load(shards, columns=["json"]).stream()
    classes = sorted({str(sample["json"]["label"]) for sample in described})

    def labelled(sample: dict) -> dict:
        return {"image": sample["jpg"], "label": classes.index(str(sample["json"]["label"]))}

    # Crops come first, so that they happen while the JPEG is decoded.
    crop = al.RandomResizedCrop(SIZE, scale=(0.8, 1)).on("jpg")
    photos = al.load(shards).transform(al.Compose([crop, labelled, al.ToTensor()]))
    loader = al.DataLoader(photos, 32, shuffle=True, output="torch")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE * SIZE, len(classes)))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for epoch in range(3):
        total = 0.0
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"] - 0.5), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f} on {len(photos)} photos")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("links", nargs="?", help='a table with the columns "url" and "label"')
    parser.add_argument("--output", type=Path, help="keep the shards here")
    parser.add_argument("--allow-private", action="store_true", help="for hosts of your own")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(ingest(given.links, given.output or Path(scratch), given.allow_private))
        train(given.output or Path(scratch))
