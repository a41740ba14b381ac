import dataclasses
import functools
import inspect
import operator
import os
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import aioloader as al
from aioloader.formats import detection
from aioloader.formats.load_options import LoadOptions
from aioloader.hints import LoaderOptions

ROOT = Path(__file__).parent.parent
T = typing.TypeVar("T")

# A line's comment is what mypy must say of it, and it must say nothing of the other lines.
PROGRAM = """
from collections.abc import AsyncIterator
import numpy as np
import aioloader as al

class Rows(al.Dataset[int]):
    def __len__(self) -> int: return 3
    async def get(self, index: int) -> int: return index

class Bare(al.Dataset):
    async def get(self, index: int) -> str: return ""

class Wrong(al.Dataset[int]):
    async def get(self, index: int) -> str: return ""  # [override]

def jitter(sample: int, rng: np.random.Generator) -> float: return sample + rng.random()
async def look_up(sample: int) -> bytes: return b""
async def lines(epoch: int) -> AsyncIterator[str]: yield ""

rows = Rows()
reveal_type(rows[0])  # "int"
reveal_type(Bare()[0])  # "Any"
reveal_type(rows[1:].shard(2, 0).subset([0]).cache(9).split([1])[0])  # Dataset[int]"
reveal_type(al.concat([rows, rows]))  # Dataset[int]"
reveal_type(al.concat([range(3), [1]]))  # Dataset[Any]"
reveal_type(rows.transform(lambda sample: [sample]))  # Dataset[list[int]]"
reveal_type(rows.transform(jitter))  # Dataset[float]"
reveal_type(rows.transform(al.ToTensor()))  # Dataset[Any]"
reveal_type(rows.stream().filter(bool).shuffle(2).take(1))  # Stream[int]"
reveal_type(rows.stream().map(look_up))  # Stream[bytes]"
reveal_type(rows.stream().map(lambda sample: [sample]))  # Stream[list[int]]"
reveal_type(rows.stream().map(jitter))  # Stream[float]"
reveal_type(rows.stream().transform(jitter))  # Stream[float]"
reveal_type(al.Stream(lines))  # Stream[str]"
reveal_type(next(iter(al.Stream([1.5]))))  # "float"
stats: al.Stats = rows.batch(2, shuffle=True, on_error="skip").stats()
table: al.Dataset = al.load("a.csv", delimiter=";", split="train")
reveal_type(rows.transform(lambda sample, rng: str(sample)))  # Dataset[str]"
reveal_type(Bare().stream().map(look_up).map(len))  # Stream[int]"
rows.transform(str.upper)  # [arg-type]
rows.batch(2, shufle=True)  # Unexpected keyword argument "shufle"
rows.stream().batch(2, on_error="ignore")  # [arg-type]
al.load("a.csv", format="csv", delimeter=";")  # Unexpected keyword argument "delimeter"
al.load_stream("a.csv", colums=["a"])  # Unexpected keyword argument "colums"
"""


@pytest.mark.timeout(300)
def test_mypy_follows_the_type_of_a_sample_and_finds_misspelt_options(tmp_path):
    pytest.importorskip("mypy", reason="mypy is not installed")
    (tmp_path / "program.py").write_text(PROGRAM)
    # The project's settings are strict, and spare mypy the reading of torch and JAX.
    options = [f"--config-file={ROOT / 'pyproject.toml'}", "--follow-imports=silent"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "program.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^program.py:(\d+): ((?:error|note: Revealed).*)", done.stdout, re.M)
    said = {int(number): text.replace("builtins.", "") for number, text in found}
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {number: line.split("  # ")[1] for number, line in lines if "  # " in line}
    assert said.keys() == expected.keys(), done.stdout + done.stderr
    assert [said[number] for number in said if expected[number] not in said[number]] == []


def keyword_options(function, skip):
    options = {}
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            options |= typing.get_type_hints(*typing.get_args(parameter.annotation))
        else:
            options[parameter.name] = parameter.annotation
    return options


def test_the_typed_options_of_batch_are_the_loaders():
    assert typing.get_type_hints(LoaderOptions) == keyword_options(al.DataLoader, skip=2)


def test_the_typed_options_of_load_are_those_of_the_built_in_formats():
    built_in = [
        kind for kind in detection.FORMATS.values() if kind is getattr(al, kind.__name__, None)
    ]
    taken = [item for kind in built_in for item in keyword_options(kind.__init__, 2).items()]
    typed = keyword_options(al.load, skip=2)
    assert typed.keys() == {name for name, _ in taken}
    for name, annotation in typed.items():  # `offset` counts bytes for one, and names a column
        assert annotation == functools.reduce(operator.or_, [a for n, a in taken if n == name]), (
            name
        )
    assert typed.keys() - {"split", "config"} == LoadOptions.__optional_keys__


def test_the_loaders_help_explains_every_option():
    explained = re.findall(r"^    (\w+): \S", inspect.getdoc(al.DataLoader), re.M)
    assert explained == list(inspect.signature(al.DataLoader).parameters)


@dataclasses.dataclass(frozen=True)
class Squares(al.Dataset[dict]):
    count: int

    def __len__(self):
        return self.count

    async def get(self, index):
        return {"square": index**2}


def test_a_typed_dataclass_is_a_dataset_that_pickles():
    squares = pickle.loads(pickle.dumps(Squares(4)))
    assert squares == Squares(4)
    assert [batch["square"].tolist() for batch in squares.batch(4)] == [[0, 1, 4, 9]]
    assert list(al.Stream[int]([1, 2])) == [1, 2]


@pytest.mark.parametrize(
    "bases",
    [(al.Dataset[T],), (al.Dataset[T], typing.Generic[T]), (typing.Generic[T], al.Dataset)],
)
def test_a_users_dataset_may_be_generic_itself(bases):
    class Listed(*bases):
        def __len__(self):
            return 2

        async def get(self, index):
            return index

    assert list(Listed[int]()) == [0, 1]
