"""Many calls of a function, as Ray tasks. Ray places them, and reruns a lost node's."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, TypeVar

from aioloader import extras
from aioloader.errors import AioloaderError
from aioloader.runtime.threads import shared_pool

T = TypeVar("T")

_RERUNS = 10
_SPARE_TASKS = 1.5  # some wait, so that no core does, and so that an autoscaler sees demand


class ClusterError(AioloaderError):
    """Ray could not be reached, or could not finish a task."""


async def run_each(
    address: str, function: Callable[..., T], calls: AsyncIterator[tuple[Any, ...]], cores: float
) -> AsyncGenerator[T, None]:
    """The results, as they come. Calls are drawn only as the cluster has room for them."""
    ray = await shared_pool.run(extras.require, "ray", "ray", "A Ray cluster")
    connected_here = not ray.is_initialized()
    running: dict[asyncio.Future[Any], Any] = {}
    try:
        if connected_here:
            await shared_pool.run(_connect, ray, address)
        task = ray.remote(num_cpus=cores, max_retries=_RERUNS, scheduling_strategy="SPREAD")(
            function
        )
        call = await anext(calls, None)
        while call is not None or running:
            room = (await shared_pool.run(ray.cluster_resources)).get("CPU", 0) / cores
            while call is not None and len(running) < max(1, room * _SPARE_TASKS):
                reference = await shared_pool.run(task.remote, *call)
                running[asyncio.wrap_future(reference.future())] = reference
                call = await anext(calls, None)
            for done in (await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))[0]:
                del running[done]
                yield _result(ray, done)
    finally:
        for waiting, reference in running.items():
            waiting.add_done_callback(lambda future: future.cancelled() or future.exception())
            ray.cancel(reference, force=True)
        if connected_here:
            await shared_pool.run(ray.shutdown)


def _connect(ray: Any, address: str) -> None:
    try:
        ray.init(address, log_to_driver=False, logging_level="warning")
    except (OSError, ValueError) as error:
        raise ClusterError(f"can't reach Ray at {address}: {error}") from error


def _result(ray: Any, done: "asyncio.Future[T]") -> T:
    try:
        return done.result()
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), AioloaderError):
            raise cause from None
        raise ClusterError(f"a task failed on the cluster: {error}") from error
