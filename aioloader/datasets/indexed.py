"""The part of `Dataset` that reads samples, and answers what the engine asks."""

import asyncio
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from aioloader import arguments
from aioloader.codecs.decode import decode_sample
from aioloader.datasets.context import Columnar, ReadContext, reader_of_methods
from aioloader.datasets.lifecycle import guards
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.datasets.lifecycle.subclassing import Fields
from aioloader.datasets.outlines import outline_of
from aioloader.datasets.routes import Route
from aioloader.display.outline import Outline
from aioloader.hints import Generic, T_co
from aioloader.runtime import edge, loops
from aioloader.runtime.threads import shared_pool
from aioloader.sample import Indices, measure
from aioloader.sampling.blocks import Layout
from aioloader.stages.links import with_links_fetched
from aioloader.stages.readers import Reader
from aioloader.stages.replies import in_request_order, unwrap
from aioloader.transforms.chain import Chain


class Indexed(Generic[T_co]):
    background: bool = False
    max_concurrency: int | None = None
    """The most `get` or `read` calls that a loader keeps in flight."""
    fields: Any = Fields()

    _holds_samples: ClassVar[bool] = True
    _fetches_with: ClassVar[str | None] = None
    _opens_itself: ClassVar[bool] = False
    _has_hooks: ClassVar[bool] = False

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} must define __len__")

    def __repr__(self) -> str:
        if (inherited := super().__repr__()) != object.__repr__(self):  # from a user's other base
            return inherited
        outline = outline_of(self)
        count = "" if outline.length is None else f", length {outline.length:,}"
        return f"<{outline.text()}{count}>"

    def _repr_html_(self) -> str:
        """What is known already: showing a dataset never opens or reads it."""
        return outline_of(self).html("dataset")

    @edge.any_loop
    async def get(self, index: int) -> T_co:
        """The decoded sample at `index`. Negative indices count from the end."""
        self._require_fetch()
        await guards.open_on_first_need(self)
        wanted = [arguments.position(index, len(self))]
        sample: T_co = unwrap(in_request_order(await edge.call_user(self.read, wanted), wanted)[0])
        if measure(sample)[1]:
            sample = await shared_pool.run(decode_sample, await with_links_fetched(sample))
        return sample

    @edge.any_loop
    async def read(self, indices: Sequence[int]) -> Sequence[Any] | Mapping[int, Any]:
        """The samples at `indices` as stored, in order or by index. An exception is a failure."""
        self._require_fetch()
        await guards.open_on_first_need(self)
        gets: list[Any] = [edge.call_user(self.get, index) for index in indices]
        return list(await asyncio.gather(*gets, return_exceptions=True))

    @functools.partial(guards.guard, "open")
    async def open(self) -> None:
        """Make clients here. Opens are counted: only the first runs this."""

    @functools.partial(guards.guard, "close")
    async def close(self) -> None:
        """Release what `open` made. Only the last close runs this."""

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    # These share a namespace with users' subclasses, which may well have a `_key` or `_routes`.

    def _routes_to_sources(self) -> list[Route]:
        return [Route(self, Chain(()))]

    def _distinct_sources(self) -> list[Any]:
        return [self]

    def _locate_in_sources(self, indices: Indices) -> tuple[Indices | None, Indices]:
        """Each sample's route, or None if there is only one, and its index in that source."""
        return None, indices

    def _reader(self, context: ReadContext) -> Reader:
        """What the fetch stage reads this source with. It is open."""
        return reader_of_methods(self, context)

    def _calls_users_code(self) -> bool:
        """Whether its reader does, and so follows the loader's `retries` and `rate_limit`."""
        return True

    def _columnar(self, context: ReadContext) -> Columnar | None:
        """For a source that can give whole batches."""
        return None

    def _known_outline(self) -> Outline:
        """What a repr shows. It may do no I/O, wait for nothing, and call no user's code."""
        return Outline(type(self).__name__)

    def _key_of_sample(self, index: int) -> object:
        """What names a sample in an error."""
        return index

    def _storage_layout(self, length: int) -> Layout:
        """For any thread, since it relies on the last `len` and calls no user's code."""
        return Layout.nominal(length)

    def _schema_of_samples(self) -> dict[Any, bool] | None:
        """Whether each field holds media, if samples are dicts of known keys. It may block."""
        return None

    def _fields_declared_media(self) -> Sequence[Any]:
        """Those that its options say are media, which is known even with no schema."""
        return ()

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        """A source of the same samples, which may lack all other fields. It does no I/O."""
        return self

    def _arrays_of_samples(self) -> Any:
        """Where the samples are the rows of a NumPy array, or of a tuple or dict of them."""
        return None

    def _edges_of_files(self, length: int) -> Indices:
        """Of the runs of samples that share a file, where there are such."""
        return np.array([0, length])

    def _check_state_of_version_1(self) -> None:
        """Raise if a state of version 1 counted the samples in another order. It is open."""

    def _users_object(self) -> Any:
        """What may have a `set_epoch`."""
        return self

    async def _refresh_length(self, patient: bool) -> None:
        """For a dataset whose `len` can't be worked out on a loop."""

    def _length_once_open(self) -> int:
        async def length() -> int:
            await self._open_sources()
            return len(self)

        loop = self._loop_for_blocking_call("`for`", "`async for` over dataset.stream()")
        return loops.block_on(loop, length())

    def _knows_its_length(self) -> bool:
        opens_in_len = is_ours(inspect.unwrap(type(self).open))
        return opens_in_len or guards.is_open(self)

    def _check_usable(self) -> None:
        for source in self._distinct_sources():
            source._require_fetch()
            if type(source).__len__ is Indexed.__len__:
                raise TypeError(f"{type(source).__name__} must define __len__")
            if source.max_concurrency is not None:
                arguments.integer("max_concurrency", source.max_concurrency, minimum=1)

    def _require_fetch(self) -> None:
        if self._fetches_with is None:
            raise TypeError(
                f"{type(self).__name__} must define `async def get` or `async def read`. A class "
                "with a blocking __getitem__ needs no base class: pass it as it is."
            )

    def _has_users_calls(self) -> bool:
        return any(source._calls_users_code() for source in self._distinct_sources())

    def _in_background(self) -> bool:
        """Whether the user has put their own coroutines on our loop."""
        own = [s for s in self._distinct_sources() if not is_ours(type(s))]
        return bool(own) and all(source.background for source in own)

    def _loop_for_blocking_call(self, call: str, instead: str) -> loops.Loop:
        needs_callers_loop = not all(source.background for source in self._distinct_sources())
        return edge.loop_for_blocking_call(call, instead, needs_callers_loop=needs_callers_loop)

    async def _checked_get(self, index: int) -> T_co:
        # A user's `get` may never raise IndexError.
        await self._open_sources()
        return await self.get(arguments.position(index, len(self)))

    async def _open_sources(self) -> None:
        for source in self._distinct_sources():
            await guards.open_on_first_need(source)
            await source._refresh_length(patient=False)
