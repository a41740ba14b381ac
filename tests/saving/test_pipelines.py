import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import aioloader as al
from tests import files
from tests.recipes import EVERY_TRANSFORM, multimodal
from tests.support import assert_same, encode, picture, rng


def again(x, **options):
    text = al.to_json(x, **options)
    json.loads(text, parse_constant=pytest.fail)
    loaded = al.from_json(text, **options)
    assert al.to_json(loaded, **options) == text
    return loaded


def saved(pipeline):
    return json.dumps({"format": "aioloader pipeline", "version": 2, "pipeline": pipeline})


def call(name, **options):
    return {"$": ["call", name, options]}


@pytest.mark.parametrize("step", EVERY_TRANSFORM, ids=lambda step: type(step).__name__)
def test_a_transform_does_the_same_after_loading(step):
    assert_same(again(step)(multimodal(), rng()), step(multimodal(), rng()))


def test_so_do_the_steps_for_batches():
    batch = {"image": rng().random((4, 3, 9, 9)), "y": np.arange(4)}
    for step in (al.MixUp(0.3, 5, "y"), al.CutMix(2, 4, "y")):
        assert_same(again(step)(batch, rng()), step(batch, rng()))
    padded = again(al.PadCollate({"x": -1}, 4))([{"x": [1]}])
    assert padded["x"].tolist() == [[1, -1, -1, -1]]


@pytest.mark.parametrize(
    "ending", ["csv", "jsonl", "txt", "msgpack", "tfrecord", "tar", "parquet", "npy", "h5"]
)
def test_each_format_and_view_gives_the_same_samples_from_any_folder(
    put, ending, tmp_path, monkeypatch
):
    put(f"a.{ending}", files.numbered(ending, range(40)))
    monkeypatch.chdir(tmp_path)
    source = al.load(f"a.{ending}")
    parts = [
        source[::-2].cache("1MB"),
        source.shard(3, 1).subset([4, -1]),
        source.split([0.8, 0.2], 5)[1],
    ]
    dataset = al.concat(parts).transform(al.Select(source.fields[-1]))
    monkeypatch.chdir("/")
    assert_same(list(again(dataset).stream()), list(dataset.stream()))


def test_options_are_kept_as_they_were_when_the_dataset_was_made(put, tmp_path):
    table, columns = put("t.csv", "a;b\n1,5;007\n"), ["a", "b"]
    dataset = al.CsvDataset(table, columns=columns, types={"a": float, "b": int}, delimiter=";")
    columns.pop()
    assert again(pickle.loads(pickle.dumps(dataset)))[0] == {"a": 1.5, "b": 7}
    assert again(al.load(table, types=str))[0] == {"a": "1,5", "b": "007"}
    tokens = put("t.bin", np.arange(8, dtype="u2").tobytes())
    for dtype in ("uint16", np.uint16, np.dtype("<u2")):
        assert again(al.TokenDataset(tokens, 4, dtype))[1]["input_ids"].tolist() == [4, 5, 6, 7]
    paths = [put(f"{name}/1.png", encode(picture(9, 9), "PNG")) for name in "ab"]
    for photos in (al.ImageFolder(tmp_path, iter("ba"), "L"), al.load(paths)):
        assert_same(list(again(photos).stream()), list(photos.stream()))


def test_a_loaded_pipeline_takes_the_state_of_the_original():
    dataset = al.synthetic.images(12).transform(al.Compose([al.RandomCrop(9), al.ColorJitter(0.5)]))
    first, second = (one.batch(4, shuffle=True) for one in (dataset, again(dataset)))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(batches))


def test_a_function_is_refused_by_name_unless_it_is_given_one():
    class Mine(al.Resize):
        pass

    def letters(text):
        return list(text.encode())

    refused = {
        "<lambda>": al.Compose([lambda x: x]),
        "letters": al.Tokenize(letters),
        "Mine": Mine(3),
    }
    refused |= {"TensorDataset": al.TensorDataset([1])[:1], "Stream": al.Stream([1])}
    for name, pipeline in refused.items():
        with pytest.raises(TypeError, match=f"{name} can't be saved"):
            al.to_json(pipeline)
    objects = {"letters": letters, "flip": np.flip, "upper": str.upper}
    steps = [
        al.Compose([str.upper]).on("text"),
        al.Tokenize(letters),
        al.Apply(np.flip, "input_ids"),
    ]
    assert again(al.Compose(steps), objects=objects)({"text": "ab"})["input_ids"].tolist() == [
        66,
        65,
    ]
    with pytest.raises(ValueError, match=r"needs objects=.*'letters'"):
        al.from_json(al.to_json(steps[1], objects=objects))


@pytest.mark.parametrize(
    "make",
    [
        lambda: al.load("https://me:hunter2@127.0.0.1/a.csv"),
        lambda: al.load("https://127.0.0.1/a.csv?X-Amz-Signature=hunter2&X-Amz-Date=1"),
        lambda: al.load("https://127.0.0.1/a.csv?sv=1&sp=r&sig=hunter2"),
        lambda: al.load("s3://b/a.csv", storage_options={"secret_access_key": "hunter2"}),
        lambda: al.ImageFolder("gs://b/", storage_options={"config": {"key": "hunter2"}}),
        lambda: al.UrlDataset(["https://127.0.0.1/a?api_key=hunter2"]),
        lambda: al.UrlDataset(["ftp.example/a?token=hunter2", "me:hunter2@127.0.0.1/a"]),
        lambda: al.UrlDataset(["https://127.0.0.1/a"], headers={"X-Mine": "hunter2"}),
    ],
)
def test_no_credential_is_saved(make):
    with pytest.warns(UserWarning, match="left out"):
        text = al.to_json(make()[:5])
    assert "hunter2" not in text


def test_a_query_is_saved_only_on_request_and_the_loader_brings_its_own_keys(serve):
    server = serve({"a": b"body"})
    dataset = al.UrlDataset([f"{server.url}/a?crop=1,2"], ["cat"], "bytes", retries=0)
    with pytest.raises(ValueError, match="keep_queries"):
        al.to_json(dataset)
    options = {"headers": {"X-Key": "k"}}
    loaded = al.from_json(al.to_json(dataset, keep_queries=True), storage_options=options)
    assert not server.requests
    assert loaded[0] == {"bytes": b"body", "url": f"{server.url}/a?crop=1,2", "label": "cat"}
    assert server.requests[0].headers["X-Key"] == "k"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (saved(call("os.system", command="true")), "not one of aioloader's"),
        (saved(call("download", source="a")), "not one of aioloader's"),
        (saved(call("Expression", expression="__import__('os')", constants={})), "calls allowed"),
        (saved(call("Apply", fn="builtins.eval")), "callable"),
        (saved(call("CsvDataset", source="a", storage_options={"endpoint": "x"})), "endpoint"),
        (saved(call("Resize", sise=3)), "sise"),
        (saved(call("slice", dataset=3, bounds=[1])), "where a Dataset belongs"),
        (saved({"$": ["pickle", "gA=="]}), "no kind of value"),
        (saved({"$": 3}), "can't load"),
        (saved(3), "neither a transform nor a dataset"),
        (saved(1).replace('"version": 2', '"version": 3'), "Upgrade"),
        (saved(1)[:-4], "cut short"),
        ("[" * 100_000, "nested"),
        ("{}", "not written by"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_strange_file_is_refused_and_runs_nothing(text, message):
    with pytest.raises(al.FormatError, match=message):
        al.from_json(text)


def test_the_first_version_of_the_format_opens():
    steps = al.from_json((Path(__file__).parent / "pipeline-v1.json").read_bytes())
    assert len(steps) == 45
    for step, made_now in zip(steps, EVERY_TRANSFORM, strict=False):
        assert_same(step(multimodal(), rng()), made_now(multimodal(), rng()))


def test_a_method_can_be_named_and_an_ambiguous_query_is_kept_whole():
    step = al.from_json(
        al.to_json(al.Compose(["-".join]), objects={"j": "-".join}), objects={"j": "+".join}
    )
    assert step("ab") == "a+b"
    for url in ("http://127.0.0.1/a?key=cat.jpg&sp=1", "http://127.0.0.1/a;session=1"):
        with pytest.raises(ValueError, match="keep_queries"):
            al.to_json(al.UrlDataset([url]))
        assert url in al.to_json(al.UrlDataset([url]), keep_queries=True)
