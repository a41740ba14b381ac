"""Pack whole questions and answers into full rows, and train on the answers alone."""

import argparse
import itertools

import torch
from torch import nn

import aioloader as al

EOS, LENGTH, WIDTH = 256, 384, 32


def as_example(row: dict) -> dict:
    """Tokens are bytes here. With a real tokenizer, this is where its chat template goes."""
    question, answer = (list(row[name].encode()) for name in ("question", "answer"))
    return {"input_ids": question + answer, "labels": [-100] * len(question) + answer}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(EOS + 1, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, EOS + 1)

    def forward(self, batch: dict) -> torch.Tensor:
        segments = batch["segment_ids"]
        visible = (segments[:, :, None] == segments[:, None, :]).tril()  # its own example's past
        hidden = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        logits = self.head(self.layer(hidden, ~visible))
        return nn.functional.cross_entropy(logits[:, :-1].mT, batch["labels"][:, 1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help='rows with "question" and "answer"')
    source = parser.parse_args().source
    sums = [
        {"question": f"What is {a} + {b}? ", "answer": f"It makes {a + b}."}
        for a, b in itertools.product(range(0, 200, 7), range(0, 2000, 31))
    ]
    pairs = al.load_stream(source, shuffle=True) if source else al.Stream(sums)
    examples = pairs.shuffle(2000).map(as_example)
    rows = examples.pack(LENGTH, eos=EOS, whole_documents=True, too_long="truncate")
    loader = rows.batch(4, steps_per_epoch=20, output="torch")

    torch.manual_seed(0)
    model, padding = Model(), []
    optimizer = torch.optim.AdamW(model.parameters(), 0.02)
    for epoch in range(2):
        for batch in loader:
            loss = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            padding.append((batch["segment_ids"] == 0).float().mean())
            if loader.step % 10 == 1:
                print(f"epoch {epoch}, step {loader.step}: loss {loss.item():.2f}")
    print(f"{torch.stack(padding).mean():.1%} padding")


if __name__ == "__main__":
    main()
