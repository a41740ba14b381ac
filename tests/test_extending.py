"""The extension points, used as a program outside the package would."""

import copy
import json
import pickle
import zlib
from dataclasses import dataclass

import numpy as np
import pytest

import aioloader as al
from aioloader.formats import detection
from aioloader.transforms.chain import Chain
from tests.files import need, numbered, numbers, parse_sized, read, refused, sized, split_sized
from tests.support import flat, run_script, write_files


class Zipped(al.Encoded):
    def __init__(self, data, times=1):
        super().__init__(data)
        self.times = times

    def decode(self):
        return int(zlib.decompress(self.data)) * self.times

    def decode_nbytes(self):
        return 1000


def zipped(n, times=1):
    return Zipped(zlib.compress(b"%d" % n), times)


class Nested(al.Dataset):
    def __len__(self):
        return 4

    async def get(self, index):
        return {"a": [(zipped(index, 10),)], "n": index}


NESTED = [{"a": [(10 * n,)], "n": n} for n in range(4)]


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("view", [lambda d: d, lambda d: d.cache("1MB"), lambda d: d.stream()])
def test_an_encoded_value_is_decoded_anywhere_in_a_sample(view, executor):
    loader = view(Nested()).batch(2, collate_fn=list, executor=executor, num_workers=1)
    assert flat(loader) == flat(loader) == NESTED


async def test_an_encoded_value_is_decoded_by_get_and_after_a_function():
    assert await Nested().cache("1MB").get(2) == NESTED[2]
    assert await Nested().transform(lambda sample: zipped(sample["n"], 3)).get(2) == 6


def test_an_error_in_decode_is_a_decode_failure_of_that_sample():
    samples = [zipped(1), Zipped(b"damaged"), zipped(3)]
    with pytest.raises(al.SampleError, match="decode failed for sample 1"):
        list(al.DataLoader(samples, 3))
    assert flat(al.DataLoader(samples, 3, on_error="skip", collate_fn=list)) == [1, 3]
    with pytest.raises(al.SampleError, match="Encoded must define decode"):
        list(al.DataLoader([al.Encoded(b"")], 1))


def test_decode_may_give_an_image_which_is_then_decoded_and_cropped():
    class Reversed(al.Encoded):
        def decode(self):
            return al.EncodedImage(self.data[::-1], "L")

    sample = {"scan": Reversed((b"P5 3 3 255\n" + bytes(range(9)))[::-1])}
    assert al.Compose([al.CenterCrop(1)])(sample)["scan"].tolist() == [[[4]]]
    with pytest.raises(TypeError, match="can't replace the decode of EncodedImage"):
        type("Mine", (al.EncodedImage,), {"decode": Reversed.decode})


def test_an_encoded_value_says_what_decoding_needs_and_keeps_its_attributes():
    assert Chain([]).decode_nbytes({"a": zipped(1), "b": [zipped(2)]}) == 2000
    for again in (pickle.loads(pickle.dumps(zipped(2, 7))), copy.deepcopy(zipped(2, 7))):
        assert again.decode() == 14


@dataclass
class Shift(al.Transform):
    most: float = 1.0

    def apply(self, value, rng):
        value += rng.uniform(0, self.most)
        return value


class Scale(al.Transform):
    def __init__(self, by, *, name="x"):
        self.by, self.name, self.derived = by, name, object()

    def apply(self, sample):
        return {**sample, self.name: sample[self.name] * self.by}


def test_a_transform_acts_on_a_copy_of_its_field_or_on_the_whole_sample():
    sample = {"x": np.zeros(2), "features": np.ones(2)}
    draw = np.random.default_rng(5).uniform(0, 3)
    steps = al.Compose([Shift(3).on("x"), Scale(2)])
    changed = steps(sample, np.random.default_rng(5))
    assert (changed["x"].tolist(), changed["features"].tolist()) == ([2 * draw] * 2, [1, 1])
    assert sample["x"].tolist() == [0, 0]
    assert repr(Scale(2).on("y")) == "Scale(by=2, name='x').on('y')"
    assert isinstance(al.Resize(2), al.Transform)


def test_a_transforms_draws_repeat_with_the_seed_in_threads_and_processes():
    data = al.TensorDataset(x=np.zeros((6, 1))).transform(Shift().on("x"))

    def draws(**options):
        [batch] = data.batch(6, num_workers=1, **options)
        return batch["x"].ravel().tolist()

    assert draws(seed=1) == draws(seed=1, executor="process") != draws(seed=2)
    assert len(set(draws(seed=1))) == 6


def test_a_transform_is_saved_with_its_arguments_and_only_a_named_class_is_called():
    objects = {"shift": Shift, "scale": Scale}
    steps = al.Compose([Shift(0).on("y"), Scale(np.array([2, 3]), name="y")])
    text = al.to_json(steps, objects=objects)
    assert al.from_json(text, objects=objects)({"y": np.ones(2)})["y"].tolist() == [2, 3]
    with pytest.raises(TypeError, match=r'objects=\{"Shift": Shift'):
        al.to_json(steps)
    with pytest.raises(ValueError, match=r"needs objects=\{'shift'"):
        al.from_json(text)
    called = []
    with pytest.raises(ValueError, match=r"where a subclass of al\.Transform belongs"):
        al.from_json(text, objects=objects | {"shift": lambda **given: called.append(given)})
    assert called == []


def test_a_transform_that_would_come_back_different_is_not_saved():
    class Doubles(Scale):
        def __init__(self, by):
            super().__init__(2 * by)

    class Forgets(Scale):
        def __init__(self, factor=1):
            super().__init__(factor)

    for kind, reason in ((Doubles, "changes 'by'"), (Forgets, "none for 'factor'")):
        with pytest.raises(TypeError, match=reason):
            al.to_json(kind(3), objects={"it": kind})


def test_a_transform_that_would_be_run_wrongly_is_refused():
    for bases, more in (((al.Transform,), {"__call__": print}), ((al.Resize,), {})):
        with pytest.raises(TypeError, match="defines apply, so it can't also have"):
            type("Mine", bases, {"apply": Scale.apply, **more})
    with pytest.raises(AttributeError, match="uses the name _field"):
        Scale(1)._field = "x"
    with pytest.raises(TypeError, match="must define apply"):
        type("Mine", (al.Transform,), {})()(np.ones(2))
    with pytest.raises(TypeError, match="Mine returned None"):
        type("Mine", (al.Transform,), {"apply": lambda self, value: None})()(1)


@pytest.fixture
def registry():
    before = dict(detection.FORMATS)
    yield
    detection.FORMATS.clear()
    detection.FORMATS.update(before)


def rows(*values):
    return sized(json.dumps(value).encode() for value in values)


def test_a_format_has_features_and_splits(tmp_path):
    files = {"train/a.sized": rows({"a": 1, "b": 2, "y": 0}), "test/a.sized": rows({"a": 5})}
    write_files(tmp_path, files)
    assert read(tmp_path, split="train", label="y") == [{"features": [1, 2], "label": 0}]
    assert read(tmp_path, split="test", columns=["a"]) == [{"a": 5}]


def test_a_format_may_have_a_header_and_a_last_record_with_no_terminator(registry, put):
    def split(data, start, final):
        return data.find(b";", start) + 1 or (len(data) if final else None)

    al.register_format("semi", split=split, parse=lambda r: int(r.rstrip(b";")), header=b"V1")
    assert read(put("a.txt", b"V11;22;3"), format="semi") == [{"value": n} for n in (1, 22, 3)]
    refused(put("b.txt", b"V21;"), "is no semi file", format="semi")


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        (lambda data, start, final: start, "split gave the end 0"),
        (lambda data, start, final: 1 // 0, "split raised ZeroDivisionError"),
        (lambda data, start, final: None, "cut short"),
    ],
)
def test_a_split_that_goes_wrong_is_an_error_with_the_place(split, reason, registry, put):
    al.register_format("bad", ".bad", split=split, parse=bytes)
    refused(put("a.bad", b"abc"), rf"a\.bad, record 0 at byte 0: .*{reason}")


def test_any_error_in_parse_fails_only_its_sample(registry, put):
    al.register_format("n", ".n", split=split_sized, parse=lambda r: {"n": parse_sized(r)["n"]})
    path = put("a.n", rows({"n": 1}, {}, {"n": 3}))
    for data in (al.load(path), al.load_stream(path)):
        assert numbers(data, on_error="skip") == [1, 3]
    with pytest.raises(al.FormatError, match="record 1 at byte 12: parse raised KeyError"):
        al.load(path)[1]


def test_a_changed_splitter_never_gets_an_old_index(registry, put, tmp_path, monkeypatch):
    monkeypatch.setenv("AIOLOADER_CACHE", str(tmp_path / "cache"))
    path, size = put("a.fixed", bytes(8 * 2**20)), [2**20]
    al.register_format("fixed", ".fixed", split=lambda _, start, final: start + size[0], parse=len)
    assert len(al.load(path)) == 8
    size[0] *= 2
    assert len(al.load(path)) == 4


@pytest.mark.parametrize(
    ("name", "ending", "reason"),
    [
        ("CSV", ".mine", "built-in format"),
        ("mine", ".CSV", "belongs to the format 'csv'"),
        ("mine", ".mine.json", "belongs to the format 'json'"),
        ("mine", ".sized", "belongs to the format 'sized'"),
        ("mine", ".gz", "compression"),
        ("mine", "mine", "a dot and a name"),
    ],
)
def test_a_format_takes_no_name_or_ending_from_another(name, ending, reason, registry):
    with pytest.raises(ValueError, match=reason):
        al.register_format(name, ending, split=split_sized, parse=parse_sized)


def test_a_format_is_saved_by_name_and_pickled_with_its_functions(registry, put):
    al.register_format("own", ".own", split=split_sized, parse=parse_sized)
    dataset = al.load(put("a.own", numbered("sized", range(3))), columns=["n"])
    assert numbers(dataset, executor="process", num_workers=1) == [0, 1, 2]
    text, pickled = al.to_json(dataset), pickle.dumps(dataset)
    assert al.from_json(text)[2] == {"n": 2}
    del detection.FORMATS["own"]
    with pytest.raises(ValueError, match=r"needs the format 'own': call al\.register_format"):
        al.from_json(text)
    assert run_script(f"import pickle; print(pickle.loads({pickled!r})[2])") == "{'n': 2}\n"


@pytest.mark.parametrize("ending", ["tar", "parquet"])
async def test_an_encoded_value_is_saved_as_what_it_decodes_to(ending, tmp_path):
    need("pyarrow")
    await al.save(Nested().transform(al.Select("a")), str(tmp_path / f"a.{ending}"))
    assert (await al.load(tmp_path / f"a.{ending}").get(2))["a"] == [(20,)]


def test_the_built_in_kinds_have_decode_too():
    image = al.EncodedImage(b"P5 2 1 255\n\1\2", "L")
    assert (image.decode().tolist(), image.decode_nbytes() > 0) == ([[[1], [2]]], True)
