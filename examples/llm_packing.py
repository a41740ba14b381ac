"""Mix corpora by their share of tokens, pack them into full rows, and resume mid-epoch."""

import argparse
import json

import numpy as np

import aioloader as al

EOS = 256


def tokenize(text: str) -> list[int]:
    """Bytes. A tokenizer from transformers or tiktoken goes in its place as it is."""
    return list(text.encode())


def make_loader(sources: list[str]) -> tuple[al.Stream, al.DataLoader]:
    corpora = {source: al.load_stream(source, shuffle=True) for source in sources} or {
        "long": al.synthetic.text(500, words=(50, 200)).stream(),
        "short": al.synthetic.text(500, words=(3, 12), seed=1).stream(),
    }
    mixed = al.mix(
        {
            name: rows.shuffle(256).transform(al.Tokenize(tokenize))
            for name, rows in corpora.items()
        },
        weights=[3] + [1] * (len(corpora) - 1),
        by="tokens",
        on_exhausted="cycle",
    )
    return mixed, al.DataLoader(mixed.pack(512, eos=EOS), 8, steps_per_epoch=40, rank="auto")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", help='lines of text, or rows with "text"')
    sources = parser.parse_args().sources

    mixed, loader = make_loader(sources)
    rows = []
    for batch in loader:
        rows.append(batch["input_ids"])  # with position_ids and segment_ids, for attention masks
        if loader.step == 25:
            checkpoint = json.dumps(loader.state_dict())
    print("shares:", ", ".join(f"{name} {share:.0%}" for name, share in mixed.shares().items()))

    _, resumed = make_loader(sources)
    resumed.load_state_dict(json.loads(checkpoint))
    np.testing.assert_array_equal([batch["input_ids"] for batch in resumed], rows[25:])
    print(f"a state of {len(checkpoint)} bytes gave the same last {len(rows) - 25} batches")


if __name__ == "__main__":
    main()
