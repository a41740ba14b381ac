"""What a worker process runs."""

import contextlib
import os
import pickle
import random
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from aioloader.errors import describe
from aioloader.runtime.processes import pickling
from aioloader.runtime.processes.exchange import NO_CALL, Exchange, Parcel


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
    calls: list[tuple[int, Parcel]]
    """Each with its seed and its arguments."""
    end: int


def serve(connection_descriptor: int, exchange_descriptor: int) -> None:
    """Replies with a parcel for each call, or with the reason that the function won't load."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection = Connection(connection_descriptor)
    exchange = Exchange(exchange_descriptor, in_worker=True)
    functions: dict[bytes, Callable[..., Any]] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request: Request = connection.recv()
            functions = {key: kept for key, kept in functions.items() if key in request.kept}
            try:
                if request.code is not None:
                    functions[request.digest] = _load(request.code)
            except Exception as error:
                connection.send(describe(error))
                continue
            exchange.end, replies = request.end, []
            for number, (seed, parcel) in enumerate(request.calls):
                exchange.progress = number
                replies.append(_call(functions[request.digest], seed, parcel, exchange))
            exchange.progress = NO_CALL
            with contextlib.suppress(OSError, AttributeError):  # it will be ended by SIGKILL
                sys.stdout.flush()
            connection.send(replies)


def _end_with_parent() -> None:
    """Nothing is ever written to this pipe, which closes even if the parent is killed."""
    os.read(0, 1)
    os._exit(0)


def _load(code: Code) -> Any:
    sys.path[:] = code.path
    os.chdir(code.folder)
    return pickle.loads(code.pickled)


def _call(function: Callable[..., Any], seed: int, parcel: Parcel, exchange: Exchange) -> Parcel:
    try:
        arguments = exchange.take(parcel)
        seeded_torch = _seed_globals(seed)
        result = function(*arguments)
        if not seeded_torch and "torch" in sys.modules:  # the function has just imported it
            return _call(function, seed, parcel, exchange)
        return exchange.put(result)
    except Exception as error:
        return exchange.put(_portable(error))


def _seed_globals(seed: int) -> bool:
    random.seed(seed)
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])  # or it would draw what `random` draws
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)
    return torch is not None


def _portable(error: Exception) -> Exception:
    """Pickling drops a traceback, and fails for an error whose constructor is unusual."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        copied: Exception = pickle.loads(pickling.dumps(error, in_worker=True))
        error = copied if str(copied) == str(error) else RuntimeError(describe(error))
    except Exception:
        error = RuntimeError(describe(error))
    error.add_note(f"In the worker process:\n{trace}")
    return error
