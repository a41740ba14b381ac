"""Train a small network in torch, on generated digits or on Hugging Face's MNIST Parquet file."""

import argparse

import torch
from torch import nn

import aioloader as al


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parquet", nargs="?")
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()

    if options.parquet:
        digits = al.MnistDataset(options.parquet)
    else:
        digits = al.synthetic.images(1000, size=28, channels=1)
    steps = al.Compose([al.ToTensor(), al.Normalize([0.13], [0.31])])
    train, test = digits.transform(steps).split([0.8, 0.2], seed=0)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = network().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    training = al.DataLoader(train, 64, shuffle=True, output="torch", device=device)
    testing = al.DataLoader(test, 500, output="torch", device=device)

    for epoch in range(options.epochs):
        for batch in training:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"].long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            right = sum(int((model(b["image"]).argmax(1) == b["label"]).sum()) for b in testing)
        print(f"epoch {epoch}: {right} of {len(test)} right, after training on {len(train)}")
    print(training.stats())


if __name__ == "__main__":
    main()
