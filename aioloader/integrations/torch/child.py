"""What a worker process of torch's loader runs."""

import contextlib
import os
import queue
import random
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

from aioloader.integrations.torch.fetching import Fetcher, Outcome, Policy, Task
from aioloader.integrations.torch.generators import (
    Globals,
    get_globals,
    mix_into_globals,
    set_globals,
)
from aioloader.runtime.processes.pickling import portable
from aioloader.runtime.seeding import seed_globals

_LARGEST_COPIED = 64 * 1024
_PARENT_CHECK_SECONDS = 1.0  # other forks hold the parent's end open, so its death has no event


class Setup(NamedTuple):
    fetcher: Fetcher
    worker_init_fn: Callable[[int], None] | None
    base_seed: int
    num_workers: int


class Begin(NamedTuple):
    """Starts an iteration. What is still queued of an earlier one is dropped."""

    iteration: int
    policy: Policy
    generators: Globals | None
    """None for those that the worker started with."""
    mixed_in: int | None
    """Where they start the same in each epoch, this tells the epochs apart."""


class _Inbox:
    """Filled by a thread, so that the parent can send while this process is at work."""

    def __init__(self, connection: Connection) -> None:
        self.messages = queue.SimpleQueue[Begin | Task | None]()
        self.latest_iteration: int | None = None
        threading.Thread(target=self._fill, args=(connection, os.getppid()), daemon=True).start()

    def _fill(self, connection: Connection, parent: int) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                while not connection.poll(_PARENT_CHECK_SECONDS):
                    if os.getppid() != parent:
                        os._exit(0)
                if isinstance(message := connection.recv(), Begin):
                    self.latest_iteration = message.iteration
                self.messages.put(message)
        self.latest_iteration = None
        self.messages.put(None)


def serve(connection: Connection, worker: int, setup: Setup) -> None:
    # Ctrl-C reaches every process, and the parent's traceback is enough.
    with contextlib.suppress(KeyboardInterrupt, ConnectionError):
        inbox, fetcher = _Inbox(connection), setup.fetcher
        broken = _error_of(_start_as_torch_does, worker, setup)
        first_generators = get_globals()
        while (message := inbox.messages.get()) is not None:
            if isinstance(message, Begin):
                iteration, fetcher.policy = message.iteration, message.policy
                set_globals(message.generators or first_generators)
                if message.mixed_in is not None:
                    mix_into_globals(message.mixed_in)
                error = broken or _error_of(fetcher.begin)
            elif iteration == inbox.latest_iteration:
                outcome = _fetch(fetcher, message) if error is None else Outcome(error=error)
                connection.send_bytes(_pickled(iteration, message.number, outcome))
                del outcome  # its shared memory


def _start_as_torch_does(worker: int, setup: Setup) -> None:
    torch.set_num_threads(1)
    seed, (high, low) = setup.base_seed + worker, divmod(setup.base_seed, 2**32)
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(np.random.SeedSequence([worker, low, high, 0]).generate_state(4))
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=worker, num_workers=setup.num_workers, seed=seed, dataset=setup.fetcher.dataset
    )
    if setup.worker_init_fn is not None:
        setup.worker_init_fn(worker)


def _error_of(function: Callable[..., None], *arguments: Any) -> Exception | None:
    try:
        function(*arguments)
    except Exception as error:
        return portable(error)
    return None


def _fetch(fetcher: Fetcher, task: Task) -> Outcome:
    if task.seed is not None:
        seed_globals(task.seed)
    outcome = fetcher.fetch(task)
    outcome.error = None if outcome.error is None else portable(outcome.error)
    outcome.failures = [(place, index, portable(error)) for place, index, error in outcome.failures]
    outcome.generators = get_globals() if task.seed is None else None
    return outcome


class _Pickler(ForkingPickler):
    """Tensors go by torch's shared memory, but for small ones. Passing a descriptor takes as long
    as copying those, and a batch that is kept would hold it open."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            with contextlib.suppress(RuntimeError, TypeError):  # NumPy has no such array
                if value.nbytes <= _LARGEST_COPIED and value.is_contiguous():
                    return _tensor_of, (value.numpy(),)
        return NotImplemented


def _tensor_of(array: Any) -> Any:
    return torch.from_numpy(array).clone()  # so that it owns its memory, and can be resized


def _pickled(iteration: int, number: int, outcome: Outcome) -> Any:
    """torch's own loader hangs on a batch that won't pickle."""
    try:
        return _Pickler.dumps((iteration, number, outcome))
    except Exception as error:
        error.add_note("The batch could not be sent from the worker process.")
        failed = Outcome(error=portable(error), generators=outcome.generators)
        return _Pickler.dumps((iteration, number, failed))
