"""The folders and datasets behind `folders-v1.json`. Never change one: add another."""

import gzip
import json

import numpy as np

import aioloader as al
from tests.files import parquet_bytes
from tests.support import encode, write_files


def dot(shade):
    return encode(np.full((2, 2, 3), shade, "u1"), "PNG")


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _numbered(*numbers):
    return lines(*({"n": n} for n in numbers))


def write_folders(root):
    photos = [f"photos/{s}/{c}/a.png" for s in ("train", "test") for c in ("cat", "dog")]
    photos += ["other/bee/a.png", "other/cat/a.png", *(f"captioned/{n}.png" for n in "abc")]
    card = "---\nconfigs:\n- {config_name: a, data_dir: a}\n- {config_name: b, data_dir: b}\n---\n"
    files = {name: dot(shade) for shade, name in enumerate(photos)} | {
        "captioned/metadata.jsonl": lines(*({"file_name": f"{n}.png", "text": n} for n in "cab")),
        "splits/train.jsonl": _numbered(1, 2, 3),
        "splits/test.jsonl": _numbered(4, 5),
        "splits/extra.jsonl": _numbered(6),
        "configs/README.md": card.encode(),
        "configs/a/x.jsonl": _numbered(1, 2),
        "configs/b/x.jsonl": _numbered(3),
        **{f"named/{n}.json": lines([{"n": n}] * 2) for n in ("city", "info", "state", "zoo")},
        "twice/a.jsonl": _numbered(1, 2),
        "twice/a.jsonl.gz": gzip.compress(_numbered(1, 2)),
        "twice/b.json": b"",
        "delta/_delta_log/0.json": b"{}",
        "delta/a.parquet": parquet_bytes({"n": [1, 2, 3]}),
        "delta/b.parquet": parquet_bytes({"n": [1, 3]}),
        "headless/labels.csv": b"a.jpg,cat\nb.jpg,dog\nc.jpg,cat\nd.jpg,dog\n",
        "quoted/a.tsv": b'id\ttext\n1\t"so he said\n2\tand then\n3\tthat was all"\n4\tend\n',
        "wrapped/a.json": lines({"data": [{"n": n} for n in range(50)]}),
    }
    for n, code in enumerate(("02139", "10001")):
        files[f"csv/zip={code}/a.csv"] = b"n,m\n%d,5\n%d,6\n" % (n, n + 2)
        files[f"parquet/zip={code}/a.parquet"] = parquet_bytes({"n": [n, n + 2]})
    return write_files(root, files)


NAMES = ["photos", "captioned", "splits", "configs", "named", "twice", "delta", "csv", "parquet"]
DATASETS = {
    **{name: lambda root, name=name, **more: al.load(root / name, **more) for name in NAMES},
    **{name: lambda root, name=name: al.load(root / name) for name in ("headless", "quoted")},
    "wrapped": lambda root: al.load(root / "wrapped/a.json"),
    "list": lambda root, **more: al.load([root / "photos/train", root / "photos/test"], **more),
    "pattern": lambda root, **more: al.load(root / "photos/*/*/*.png", **more),
    "concat": lambda root: al.concat([al.load(root / "photos/train"), al.load(root / "other")]),
}


def described(sample):
    """As JSON holds it, with an image as its shade."""
    values = {**sample, **({"image": sample["image"][0, 0, 0]} if "image" in sample else {})}
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}


def loader_over(data):
    shuffle = {} if isinstance(data, al.Stream) else {"shuffle": True}
    return al.DataLoader(data, 1, collate_fn=lambda samples: described(samples[0]), **shuffle)
