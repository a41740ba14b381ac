"""A small network learns from random clips of videos: by default, which way a square moves."""

import argparse
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

import aioloader as al


def write_videos(folder: str) -> str:
    rng = np.random.default_rng(0)
    for number in range(32):
        way = ("down", "up")[number % 2]
        (path := Path(folder, way, f"{number}.mp4")).parent.mkdir(exist_ok=True)
        left = rng.integers(16, 32)
        with av.open(path, "w") as file:
            stream = file.add_stream("mpeg4", 24, width=64, height=64)
            for top in range(0, 48, 2)[:: 1 if way == "down" else -1]:
                pixels = np.zeros((64, 64, 3), np.uint8)
                pixels[top : top + 16, left : left + 16] = 255
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            file.mux(stream.encode())
    return folder


def train(folder: str, epochs: int) -> None:
    videos = al.VideoFolder(folder)
    steps = [
        al.RandomClip(4, stride=2),  # first, so that only these frames are read and converted
        al.RandomResizedCrop(24, scale=(0.7, 1.0)),
        al.RandomHorizontalFlip(),
        al.ToTensor(),
    ]
    loader = al.DataLoader(videos.transform(al.Compose(steps)), 8, shuffle=True, output="torch")

    torch.manual_seed(0)
    layers = nn.Conv3d(3, 16, 3), nn.BatchNorm3d(16), nn.ReLU(), nn.AdaptiveAvgPool3d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, len(videos.classes)))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            clips = batch["video"].transpose(1, 2)  # Conv3d wants channels before time
            loss = nn.functional.cross_entropy(model(clips), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f} on {len(videos)} videos")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a path or URL, with a subfolder for each class")
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        train(options.folder or write_videos(scratch), options.epochs)


if __name__ == "__main__":
    main()
