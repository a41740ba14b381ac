"""Programs are written against `public_interface.txt`. A line may be added, or gain an optional
parameter at its end. `python -m tests.test_public_interface` prints the file anew."""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import aioloader as al
from aioloader.cli.main import main
from tests.support import run_script

COMMANDS = ["profile", "inspect", "ingest", "cache info", "cache clear"]
FLAG = r"(?<![\w-])--?[a-z][a-z-]*"
PROTOCOLS = {"__len__", "__getitem__", "__iter__", "__aiter__", "__aenter__", "__call__"}


def describe_call(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return "async " * inspect.iscoroutinefunction(function) + f"{name}{inspect.Signature(bare)}"


def describe_members(name, kind, public):
    """But for those that a public base class has too."""
    bases = [base for base in kind.__mro__[1:] if base in public or base.__module__ == "builtins"]
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in sorted({*dir(kind), *fields} - {n for base in bases for n in dir(base)}):
        if member in PROTOCOLS or not member.startswith("_"):
            value = getattr(kind, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield describe_call(f"{name}.{member}", value) if is_method else f"{name}.{member}"


def describe(name, value, public):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member), public)
    elif not callable(value):
        yield f"{name} = {value!r}"
    elif not inspect.isclass(value):
        yield describe_call(name, value)
    elif issubclass(value, Exception):
        catchers = [b for b in value.__mro__[1:-3] if b in public or b.__module__ == "builtins"]
        yield f"{name}: {', '.join(base.__name__ for base in catchers) or 'Exception'}"
    else:
        yield describe_call(name, value)
        yield from describe_members(name, value, public)


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
    usage = text.getvalue().split("\n\n")[0]
    return f"aioloader {command} {' '.join(sorted(re.findall(FLAG, usage)))}"


def interface():
    public = [getattr(al, name) for name in al.__all__]
    yield from describe("al", al, public)
    loader = al.DataLoader(al.as_dataset([0]).cache(1000))
    returned = {
        "stats().stages[name]": loader.stats().stages["fetch"],
        "cache_stats()": loader.dataset.cache_stats(),
        "builder()": al.ImageAugmentation.builder(),
    }
    for name, value in returned.items():
        yield from describe_members(name, type(value), public)
    yield from map(flags, COMMANDS)


def test_the_public_names_and_signatures_are_those_pinned():
    pinned = (Path(__file__).parent / "public_interface.txt").read_text().splitlines()
    assert list(interface()) == pinned


def test_each_name_is_loaded_only_when_used_and_no_subpackage_hides_one():
    source = """
        print("aioloader.loader" in sys.modules)
        import aioloader.cli.main, aioloader.ingestion.run
        from aioloader import *
        print([name for name in al.__all__ if type(globals()[name]) is type(sys)])
        optional = "torch jax pyarrow h5py msgpack ray obstore google.protobuf aiohttp".split()
        print([name for name in optional if name in sys.modules])
    """
    assert run_script(source).splitlines() == ["False", "['synthetic']", "[]"]


if __name__ == "__main__":
    print(*interface(), sep="\n")
