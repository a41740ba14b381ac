"""Splits, configs, side files, table formats and partitions, in folders of tables."""

import asyncio
import gzip
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import aioloader as al
from tests.files import indexed, need, numbered, numbers, parquet_bytes, streamed
from tests.saving.folders import lines
from tests.support import write_files

CARD = """---
license: mit
configs:
- config_name: en
  data_files:
  - {split: train, path: "en/a-*"}
  - {split: hard, path: [en/b.jsonl, ./more/*.jsonl]}
- config_name: fr
  data_dir: fr
- config_name: "2020"
  data_dir: old
  data_files: "*.jsonl"
---
# About
"""
CARDED = ["en/a-0", "en/a-1", "en/b", "more/c", "fr/train", "fr/test", "old/x", "old/y"]


def files_of(names, ending="jsonl"):
    """Each holds its place in the list."""
    return {f"{name}.{ending}": numbered(ending, [n]) for n, name in enumerate(names)}


def both(source, **options):
    found = numbers(al.load(source, **options))
    assert numbers(al.load_stream(source, **options)) == found
    return found


@pytest.fixture
def reference(tmp_path_factory, monkeypatch):
    """The numbers in each split, as Hugging Face's `datasets` finds them."""
    datasets = need("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def splits(folder, config=None):
        cache = str(tmp_path_factory.mktemp("datasets"))
        builder = datasets.load_dataset_builder(str(folder), config, cache_dir=cache)
        return {
            str(split): sorted(numbers(al.load(list(files))))
            for split, files in builder.config.data_files.items()
        }

    return splits


@pytest.mark.parametrize(
    "names",
    [
        ["train", "test", "validation"],
        ["my_train_1", "my_train_2", "dev-set", "x.eval"],
        ["training/a", "training/deep/b", "testing/a", "val2017/a"],
        ["data/train/test_a", "data/test/train_a"],
        ["data/train-00000-of-00002", "data/train-00001-of-00002", "data/hard_1-00000-of-00001-ab"],
        ["en/train", "fr/train", "en/test"],
        ["contest", "trainer", "devices"],
        ["test"],
    ],
)
def test_names_give_the_splits_that_hugging_face_finds(names, tmp_path, reference):
    expected = reference(write_files(tmp_path, files_of(names)))
    assert {split: sorted(both(tmp_path, split=split)) for split in expected} == expected
    assert sorted(both(tmp_path, split="all")) == list(range(len(names)))
    if len(expected) == 1:
        assert both(tmp_path) == both(tmp_path, split="all")
        return
    choices = ", ".join(f'"{split}"' for split in sorted(expected))
    with pytest.raises(al.FormatError, match=f'{choices}. Pass split=.*split="all"'):
        len(al.load(tmp_path))


def test_a_readme_gives_the_configs_that_hugging_face_finds(tmp_path, reference):
    write_files(tmp_path, files_of(CARDED) | {"README.md": CARD.encode()})
    for config in ("en", "fr", "2020"):
        expected = reference(tmp_path, config)
        assert {s: sorted(both(tmp_path, config=config, split=s)) for s in expected} == expected
    assert both(tmp_path, config="2020") == [6, 7]
    assert both(tmp_path, config="en", split="all") == [0, 1, 2, 3]
    for options, message in [
        ({}, 'several configs. Pass config=, one of "en", "fr", "2020"'),
        ({"split": "all"}, "several configs"),
        ({"config": "de"}, 'no config "de"'),
        ({"config": "en"}, '"hard", "train". Pass split='),
        ({"config": "en", "split": "test"}, 'no split "test".*"hard", "train", "all"'),
    ]:
        with pytest.raises(ValueError, match=message):
            len(al.load(tmp_path, **options))


def test_a_default_config_counts_once_a_split_is_named_and_configs_may_differ_in_format(tmp_path):
    card = "---\nconfigs:\n- {config_name: a, data_dir: a}\n- {config_name: default, data_dir: b}"
    files = files_of(["a/x"], "csv") | {"b/x.jsonl": lines({"n": 5})}
    write_files(
        tmp_path, files | {"README.md": f"\ufeff{card}\n---".replace("\n", "\r\n").encode()}
    )
    assert (both(tmp_path, split="train"), both(tmp_path, config="a")) == ([5], [0])
    with pytest.raises(al.FormatError, match="several configs"):
        len(al.load(tmp_path))


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ("[", "can't read the configs"),
        ("[" * 5000, "can't read the configs"),
        ("!!python/object/apply:os.getpid []", "can't read the configs"),
        ("[{data_dir: a}]", "config_name"),
        ("[{config_name: a, data_files: ../*.jsonl}]", "outside"),
        ("[{config_name: a, data_files: [{path: a.jsonl}]}]", "`split` and `path`"),
        ("[{config_name: a, data_files: {train: a.jsonl, test: b.jsonl}}]", 'no files.*"test"'),
    ],
    ids=lambda text: text[:30],
)
def test_a_readme_that_cannot_be_followed_is_refused(configs, message, tmp_path):
    write_files(tmp_path, files_of("a") | {"README.md": f"---\nconfigs: {configs}\n---\n".encode()})
    with pytest.raises(al.FormatError, match=message):
        len(al.load(tmp_path, split="all"))
    assert both(tmp_path / "*.jsonl") == [0]


@pytest.mark.parametrize(
    "text", ["# configs: [", "---\ntitle: [\n---", "---\nconfigs: [a, b]\n---"]
)
def test_a_readme_that_names_no_files_is_passed_over(text, tmp_path):
    assert both(write_files(tmp_path, files_of("ab") | {"README.md": text.encode()})) == [0, 1]


@pytest.mark.parametrize(
    "names",
    [["Train", "Test"], ["test_data/train", "test_data/test"], ["train/a", "test"]],
)
def test_splits_that_hugging_face_would_join_or_drop_are_told_apart(names, tmp_path):
    write_files(tmp_path, files_of(names))
    assert (both(tmp_path, split="train"), both(tmp_path, split="test")) == ([0], [1])
    with pytest.raises(al.FormatError, match="split="):
        len(al.load(tmp_path))


def test_no_file_is_dropped_in_silence_or_is_in_two_splits(tmp_path):
    write_files(
        tmp_path, files_of(["a/train", "a/more", "b/test", "b/data", "c/val", "c/train_val"])
    )
    assert both(tmp_path / "a") == [1, 0]
    with pytest.warns(UserWarning, match=r'no split.*"more\.jsonl"'):
        assert both(tmp_path / "a", split="train") == [0]
    with pytest.raises(al.FormatError, match=r'"test", and files that are in none: "data\.jsonl"'):
        len(al.load(tmp_path / "b"))
    with pytest.raises(al.FormatError, match=r'train_val\.jsonl.*"val" or of "train"'):
        len(al.load(tmp_path / "c", split="val"))


def test_patterns_and_lists_are_taken_as_given_and_classes_choose_as_load_does(tmp_path):
    write_files(tmp_path, files_of(["a/train", "a/test", "b/train", "b/test"], "csv"))
    assert both(tmp_path / "a/*.csv") == [1, 0]
    assert both([tmp_path / "b", tmp_path / "a"]) == [3, 2, 1, 0]
    assert both([tmp_path / "b", tmp_path / "a"], split="test") == [3, 1]
    assert numbers(pickle.loads(pickle.dumps(al.CsvDataset(tmp_path, split="train")))) == [0, 2]
    for dataset in (al.CsvDataset(tmp_path), al.load(tmp_path / "a/*.csv", split="train")):
        with pytest.raises(al.FormatError, match="split="):
            len(dataset)
    with pytest.raises(TypeError, match="one name"):
        al.load(tmp_path, split=["train"])


def test_every_store_has_the_same_splits(store):
    source, options = store(files_of(CARDED) | {"README.md": CARD.encode()})
    assert both(source, config="en", split="hard", **options) == [2, 3]
    assert both(source, config="fr", split="test", **options) == [5]
    assert both([f"{source}/old", f"{source}/fr"], **options) == [6, 7, 5, 4]
    with pytest.raises(al.FormatError, match="config="):
        len(al.load(source, **options))


def test_the_command_takes_a_split_and_a_config(tmp_path):
    write_files(tmp_path, files_of(CARDED) | {"README.md": CARD.encode()})
    command = [sys.executable, "-m", "aioloader", "inspect", "--json", tmp_path]
    more = ["-o", "config=2020", "-o", "split=train"]
    report = json.loads(subprocess.run([*command, *more], capture_output=True, check=True).stdout)
    assert report["length"] == 2


def test_shards_that_were_saved_load_plainly(tmp_path):
    for name in ("a/shard-{:05d}.tar", "b/test-{:05d}.tar", "c/data/x-{:05d}-of-00003.tar"):
        asyncio.run(al.save([{"n": n} for n in range(3)], tmp_path / name, shard_size=1))
        assert both(tmp_path / name[0]) == [0, 1, 2]


HUDI = "5f2a-0_0-28-26_20240101120000123.parquet"


@pytest.mark.parametrize(
    ("mark", "data", "name"),
    [
        ("_delta_log/00000000000000000000.json", "a.parquet", "Delta Lake"),
        ("t/_delta_log/00000000000000000000.json", "t/a.parquet", "Delta Lake"),
        ("metadata/00001-5f2a.metadata.json", "data/a.parquet", "Iceberg"),
        (".hoodie/hoodie.properties", f"day=1/{HUDI}", "Hudi"),
    ],
)
def test_a_table_format_is_refused_by_name(mark, data, name, store):
    source, options = store({mark: b"{}", data: numbered("parquet", [1])})
    for make in (al.load, al.ParquetDataset):
        with pytest.raises(al.FormatError, match=f"{name} table"):
            len(make(source, **options))
    assert both([f"{source}/{data}"], **options) == [1]


@pytest.mark.parametrize(
    ("mark", "folder"),
    [("_delta_log/0.json", "day=1"), (".hoodie/a", "."), ("metadata/v1.metadata.json", "data/d=1")],
)
def test_so_is_a_part_of_one_on_disk(mark, folder, tmp_path):
    write_files(tmp_path, {mark: b"{}", f"{folder}/a.parquet": numbered("parquet", [1])})
    with pytest.raises(al.FormatError, match="deleted and replaced rows"):
        len(al.load(tmp_path / folder))


@pytest.mark.parametrize("mark", ["zarr.json", "a.zarr/zarr.json", ".zarray"])
def test_a_zarr_store_is_never_read_as_json(mark, tmp_path):
    write_files(tmp_path, {mark: b'{"zarr_format": 3}', "c/0": b"\0"})
    with pytest.raises(al.FormatError, match="Zarr store"):
        len(al.JsonDataset(tmp_path))
    need("zarr")
    assert type(al.load((tmp_path / mark).parent)) is al.ZarrDataset


def test_data_with_a_side_files_name_is_read_among_others_like_it(tmp_path):
    names = ["city", "config", "info", "state", "stats"]
    write_files(tmp_path / "arrays", files_of(names, "json"))
    write_files(
        tmp_path / "each", {f"{name}.json": lines({"n": n}) for n, name in enumerate(names)}
    )
    write_files(tmp_path / "only", files_of(["a/info", "b/info"], "json"))
    write_files(tmp_path / "text", files_of(["a", "notice", "NOTICE", "README"], "txt"))
    for source in ("arrays", "arrays/*", "each"):
        assert both(tmp_path / source) == [0, 1, 2, 3, 4]
    assert both(tmp_path / "only") == both(tmp_path / "text") == [0, 1]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", "lines.json"])
def test_a_note_beside_the_data_is_still_left_out(name, tmp_path):
    data = numbered("jsonl" if name == "lines.json" else name[2:], [1, 2])
    notes = dict.fromkeys(["stats.json", "dataset_info.json"], b'{"rows": 2}')
    assert both(write_files(tmp_path, {name: data} | notes)) == [1, 2]


def test_what_may_be_a_note_or_a_sample_is_not_guessed_at(tmp_path):
    write_files(tmp_path, {"a.json": b'{"n": 1}', "b.json": b'{"n": 2}', "info.json": b'{"v": 1}'})
    with pytest.raises(al.FormatError, match=r"info\.json may be data"):
        len(al.load(tmp_path))


def test_a_file_beside_its_compressed_copy_is_refused(tmp_path):
    write_files(tmp_path, {"a.csv": b"n\n1\n", "a.csv.gz": gzip.compress(b"n\n1\n")})
    with pytest.raises(al.FormatError, match=r"both a\.csv and a\.csv\.gz"):
        len(al.load(tmp_path))
    assert both(tmp_path / "*.gz") == [1]


@pytest.fixture(params=["parquet", "csv", "jsonl", "msgpack", "tfrecord", "npy", "h5"])
def partitioned(request, tmp_path):
    names = ["zip=02139/year=2020/a", "zip=10001/year=2021/a"]
    return write_files(tmp_path, files_of(names, request.param))


def test_a_partition_column_has_one_type_over_all_files(partitioned):
    dataset = al.load(partitioned)
    assert dataset.fields == ["n", "pad", "zip", "year"]
    for data in (dataset, al.load_stream(partitioned)):
        [batch] = data.batch(2)
        assert list(batch["zip"]) == ["02139", "10001"]
        assert (batch["year"].tolist(), batch["year"].dtype) == ([2020, 2021], np.int64)


def test_partition_columns_may_be_chosen_or_be_features_or_the_label(partitioned):
    for read in (indexed, streamed):
        assert read(partitioned, columns=["zip"]) == [{"zip": "02139"}, {"zip": "10001"}]
        assert [list(row) for row in read(partitioned, columns=["n"])] == [["n"]] * 2
    for load in (al.load, al.load_stream):
        [batch] = load(partitioned, features=["year", "n"], label="zip").batch(2)
        assert batch["features"].tolist() == [[2020, 0], [2021, 1]]
        assert list(batch["label"]) == ["02139", "10001"]
    with pytest.raises(al.FormatError, match='no column "zap"'):
        len(al.load(partitioned, columns=["zip", "zap"]))


def test_a_folders_label_makes_features_only_of_columns_with_a_fixed_order(tmp_path):
    write_files(tmp_path, {"a/y=1/a.csv": b"p,q\n2,3\n", "b/y=1/a.jsonl": lines({"p": 2, "q": 3})})
    [batch] = al.load(tmp_path / "a", label="y").batch(1)
    assert (batch["features"].tolist(), batch["label"].tolist()) == ([[2, 3]], [1])
    with pytest.raises(al.FormatError, match="features= or columns="):
        len(al.load(tmp_path / "b", label="y"))


def test_an_empty_readme_is_passed_over_on_every_store(store):
    source, options = store(files_of("ab") | {"README.md": b""})
    assert both(source, **options) == [0, 1]


def test_splits_agree_on_a_partitions_type_and_a_files_own_column_wins(tmp_path):
    table = parquet_bytes({"n": [1]})
    write_files(tmp_path / "a", {"train/k=x/a.parquet": table, "test/k=1/a.parquet": table})
    assert indexed(tmp_path / "a", split="test") == [{"n": 1, "k": "1"}]
    write_files(tmp_path / "b", {"n=5/k=__HIVE_DEFAULT_PARTITION__/a.csv": b"n\n1\n"})
    assert indexed(tmp_path / "b") == [{"n": 1, "k": None}]
