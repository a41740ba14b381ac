"""What a worker process runs."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from aioloader.errors import describe
from aioloader.runtime.processes import pickling
from aioloader.runtime.processes.exchange import NO_CALL, Exchange
from aioloader.runtime.seeding import reseed, seed_globals
from aioloader.runtime.user_errors import USER_ERRORS, as_failure


class Code(NamedTuple):
    """A pickled function, and what it takes to find its modules and files."""

    pickled: bytes
    path: list[str]
    folder: str


class Request(NamedTuple):
    digest: bytes
    code: Code | None
    """None if the worker has it already."""
    kept: frozenset[bytes]
    """The functions that may be asked for again."""
    sizes: list[int]
    """Of the calls in the exchange."""


class Reply(NamedTuple):
    sizes: list[int] | None = None
    """Of the results in the exchange."""
    unloadable: str | None = None
    """Why the function won't load."""
    unpicklable: str | None = None
    """Why the arguments or the results can't cross."""


def serve(connection_descriptor: int, exchange_descriptor: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection, exchange = Connection(connection_descriptor), Exchange(exchange_descriptor)
    functions: dict[bytes, tuple[Callable[..., Any], list[Any]]] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request: Request = connection.recv()
            functions = {key: kept for key, kept in functions.items() if key in request.kept}
            try:
                if request.code is not None:
                    functions[request.digest] = _load(request.code)
            except Exception as error:
                connection.send(Reply(unloadable=describe(error)))
                continue
            reply = _answer(*functions[request.digest], request.sizes, exchange)
            with contextlib.suppress(OSError, AttributeError):  # it will be ended by SIGKILL
                sys.stdout.flush()
            connection.send(reply)


def _end_with_parent() -> None:
    """Nothing is ever written to this pipe, which closes even if the parent is killed."""
    os.read(0, 1)
    os._exit(0)


def _load(code: Code) -> tuple[Any, list[Any]]:
    sys.path[:] = code.path
    os.chdir(code.folder)
    return pickling.loads_with_generators(code.pickled)


def _answer(
    function: Callable[..., Any], generators: list[Any], sizes: list[int], exchange: Exchange
) -> Reply:
    try:
        calls, results = pickling.unpack(exchange.take(sizes)), []
        torch = sys.modules.get("torch")
        for number, (seed, arguments) in enumerate(calls):
            exchange.progress = number
            if seed is not None:
                seed_globals(seed)
                reseed(generators, seed)
            try:
                results.append(function(*arguments))
            except USER_ERRORS as error:
                results.append(pickling.portable(as_failure(error)))
            if seed is not None and torch is not sys.modules.get("torch"):  # too late to be seeded
                return _answer(function, generators, sizes, exchange)
        exchange.progress = NO_CALL
        return Reply(exchange.put(pickling.pack(results, in_worker=True)))
    except Exception as error:
        return Reply(unpicklable=describe(error))
