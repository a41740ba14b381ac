"""Pipelines and states that version 1 saved over folders give what they gave then."""

import json
from pathlib import Path

import pytest

import aioloader as al
from tests.saving.folders import DATASETS, described, loader_over, write_folders

SAVED = json.loads((Path(__file__).parent / "folders-v1.json").read_text())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("stored"))


def opened(name, root):
    return al.from_json(json.dumps(SAVED[name]["pipeline"]).replace("/ROOT", root.as_posix()))


def resumed(data, saved):
    loader = loader_over(data)
    loader.load_state_dict(saved["state"])
    return list(loader)


@pytest.mark.parametrize("name", SAVED)
def test_a_pipeline_gives_the_same_samples_in_the_same_order_even_if_saved_again(name, root):
    dataset = opened(name, root)
    text = al.to_json(dataset)
    assert json.loads(text)["version"] == 2
    for each in (dataset, al.from_json(text)):
        assert [described(each[n]) for n in range(len(each))] == SAVED[name]["samples"]
    if len(dataset) > 1:
        assert resumed(dataset, SAVED[name]["indexed"]) == SAVED[name]["indexed"]["rest"]


@pytest.mark.parametrize("name", ["photos", "captioned", "splits", "configs", "named", "csv"])
def test_a_streams_state_resumes_under_the_old_layout(name, root):
    saved = SAVED[name]["streamed"]
    assert resumed(al.load_stream(root / name, layout="v1"), saved) == saved["rest"]


@pytest.mark.parametrize(
    ("name", "field"),
    [("photos", "image"), ("list", "image"), ("pattern", "image"), ("splits", "n"), ("csv", "n")],
)
def test_all_splits_come_in_the_old_order_so_a_state_resumes(name, field, root):
    saved = SAVED[name]
    sources = {"indexed": DATASETS[name](root, split="all")}
    if "streamed" in saved:
        sources["streamed"] = al.load_stream(root / name, split="all")
    for kind, data in sources.items():
        found = [sample[field] for sample in resumed(data, saved[kind])]
        assert found == [sample[field] for sample in saved[kind]["rest"]]


def test_a_state_is_refused_where_the_folder_now_gives_other_files(root):
    with pytest.raises(ValueError, match="length 4"):
        resumed(al.load(root / "named"), SAVED["named"]["indexed"])
    with pytest.raises(ValueError, match="other files"):
        resumed(al.load_stream(root / "named"), SAVED["named"]["streamed"])


def test_a_state_is_refused_where_metadata_now_gives_another_order(root):
    saved = SAVED["captioned"]
    for load, kind in ((al.load, "indexed"), (al.load_stream, "streamed")):
        with pytest.raises(ValueError, match="metadata=False"):
            resumed(load(root / "captioned"), saved[kind])
        assert resumed(load(root / "captioned", metadata=False), saved[kind]) == saved[kind]["rest"]


def test_a_split_a_config_and_the_options_for_metadata_are_saved(root):
    for dataset, field, values in [
        (al.load(root / "configs", config="b"), "n", [3]),
        (al.ImageFolder(root / "photos", split="train"), "image", [0, 1]),
        (al.load(root / "captioned", metadata={"columns": ["file_name"]}), "image", [8, 6, 7]),
    ]:
        again = al.from_json(al.to_json(dataset))
        assert [described(sample)[field] for sample in again.stream()] == values
