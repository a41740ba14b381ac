"""What type checkers are told: the type of a sample, and the options of `.batch`."""

from collections.abc import Callable, Iterable
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

if TYPE_CHECKING:
    from typing import Generic as Generic

    from typing_extensions import TypeVar

    T_co = TypeVar("T_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    T_co = TypeVar("T_co", covariant=True)  # `default` needs Python 3.13

    class Generic:
        """Allows `Dataset[T]`. With typing's own, `class Rows(Generic[T], Dataset)` would fail."""

        __class_getitem__ = classmethod(GenericAlias)


T_contra = TypeVar("T_contra", contravariant=True)
U = TypeVar("U")


class TakesRng(Protocol[T_contra, T_co]):
    """A function of a sample that also has a parameter named `rng`."""

    def __call__(self, sample: T_contra, /, *, rng: Any) -> T_co: ...


class StepOptions(TypedDict, total=False):
    """The keyword options of a stream's steps that call a function."""

    concurrency: int | None
    retries: int | None
    rate_limit: float | None


class LoaderOptions(TypedDict, total=False):
    """The keyword options of `DataLoader`."""

    shuffle: bool | Literal["full", "blocks"]
    seed: int
    drop_last: bool
    sampler: Iterable[int] | None
    batch_sampler: Iterable[Iterable[int]] | None
    collate_fn: Callable[..., Any] | None
    batch_transform: Callable[..., Any] | None
    num_workers: int | None
    concurrency: int | None
    prefetch: int
    memory_limit: int | str
    executor: Literal["thread", "process"]
    ordered: bool
    timeout: float | None
    retries: int
    rate_limit: float | None
    max_wait: float | None
    on_error: Literal["raise", "skip", "replace"]
    max_error_rate: float
    rank: int | Literal["auto"] | None
    world_size: int | None
    even: bool
    steps_per_epoch: int | None
    output: Literal["numpy", "torch", "jax"]
    device: Any
    numa_node: int | Literal["auto"] | None
    progress: bool
