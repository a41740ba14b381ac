"""What every transform shares, and how a user's function becomes one."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from aioloader import arguments
from aioloader.codecs.decode import decode_sample
from aioloader.sample import Path, replace_at, value_at
from aioloader.transforms.copying import is_users, unshared
from aioloader.transforms.fields import IMAGE, NUMERIC, find_field
from aioloader.transforms.frames import frame_by_frame, holds_clip
from aioloader.transforms.views import count_at, join, paths_of_views, pick, with_count

Rng: TypeAlias = "np.random.Generator | None"
"""None only where no step draws from it: making a generator costs more than most steps."""


class Transform:
    """An immutable step that gives a new sample and leaves its input alone.

    For a step of your own, subclass it and define `apply(self, value)`, or
    `apply(self, value, rng)` to draw random numbers that repeat with the loader's seed. `value` is
    the whole sample, or the field chosen with `on`. For `al.to_json`, keep each argument of
    `__init__` in an attribute of the same name, as a dataclass does.
    """

    apply: Callable[..., Any]

    _kind = NUMERIC
    _field: Hashable | None = None
    _mask: Hashable | None = None
    _target_owners: Mapping[Hashable, Hashable] = {}
    """The fields that steps of the same chain name in `on`, and the image that each follows."""
    _moves_pixels = False
    """Targets follow it."""
    _random = False
    _decodes = True
    """False for a step that only arranges fields, and so can run before decoding."""
    _may_encode = False
    """It runs a user's code, which may return an `EncodedImage` or the like."""
    _batched = False
    """It defines `_apply_all`, which is quicker than `_apply` on each."""
    _takes_clips = False
    """An image step that handles a clip itself. Others are given its frames one by one."""
    _found_field_path: Path | None = None
    """Where its value is, if that is already known."""
    _custom = False
    """It is a user's subclass, which defines `apply`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not hasattr(cls, "apply"):
            return
        for base in cls.__mro__[: cls.__mro__.index(Transform)]:
            ours = ("_custom", "_may_encode", "_random") if vars(base).get("_custom") else ()
            for name, value in vars(base).items():
                slotted = name == "__slots__" and value  # its pickles would lose the field of `on`
                if name == "__call__" or slotted or (_is_reserved(name) and name not in ours):
                    raise TypeError(
                        f"{cls.__name__} defines apply, so it can't also have {base.__name__}."
                        f"{name}. Subclass al.Transform itself, and leave that name to it"
                    )
        plain_function(f"{cls.__name__}.apply", cls.apply)
        cls._custom = cls._may_encode = True
        cls._random = takes_rng(cls.apply)

    def __call__(self, sample: Any, rng: Rng = None) -> Any:
        """Transform one sample. Without `rng`, random steps draw from fresh entropy."""
        if rng is None and self._random:
            rng = np.random.default_rng()
        return self._run(sample, rng)

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """The same transform, acting on this key of a dict or this place in a tuple.

        A step that moves pixels moves the field `mask` alike, whatever target that holds. Any
        other step leaves it alone.
        """
        return self._replace(_field=field)

    def _run(self, sample: Any, rng: Rng) -> Any:
        return self._apply_alone(decode_sample(sample) if self._decodes else sample, rng)

    def _apply_alone(self, sample: Any, rng: Rng) -> Any:
        """The reference: this step alone, on a decoded sample."""
        if (paths := paths_of_views(sample)) and (count := self._count_views(sample, paths)):
            paths = with_count(sample, paths, count)
            views = [pick(sample, paths, view) for view in range(count)]
            results = [self._apply_alone(view, rng) for view in views]
            return join(sample, results, {*paths, *self._may_change(views[0])})
        if self._kind is IMAGE and not self._takes_clips:
            path = self._find(sample)
            if holds_clip(path, value_at(sample, path)):
                on_frame = self._replace(_field=None, _mask=None)._apply
                on_sample = self._replace(_found_field_path=path)._apply
                return frame_by_frame(sample, path, rng, on_sample, on_frame)
        return self._apply(sample, rng)

    def _count_views(self, sample: Any, paths: list[Path]) -> int:
        """How many views its field has. With 0, it acts once, on the sample as it is."""
        if not self._has_field or (paths == [()] and self._field is not None):
            return 0
        return count_at(sample, paths, self._find(pick(sample, paths, 0)))

    def _may_change(self, sample: Any) -> set[Path]:
        """The fields that a view needs for itself, whatever is drawn."""
        with contextlib.suppress(ValueError):  # an earlier step may be yet to make the field
            return {
                self._find(sample) if self._has_field else find_field(sample, IMAGE, None, self)
            }
        return set()

    @property
    def _has_field(self) -> bool:
        whole = self._field is None and (self._custom or isinstance(self, Function))
        return self._decodes and not whole

    def _apply(self, sample: Any, rng: Rng) -> Any:
        path = self._find(sample)
        return replace_at(sample, path, self._change(value_at(sample, path), rng))

    def _change(self, value: Any, rng: Rng) -> Any:
        """Built-in steps replace this."""
        if not self._custom:
            raise TypeError(f"{self._name} must define apply(self, value)")
        return _call_users(self.apply, unshared(value), rng, self._random, self._name)

    def _apply_all(self, samples: Sequence[Any]) -> list[Any]:
        """What `_apply` gives for each, whichever others come with it."""
        raise NotImplementedError

    def _repeats(self, trust_functions: bool) -> bool:
        """Whether a sample always gives the same result. A function may draw from anywhere."""
        return not self._random and (trust_functions or not self._custom)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _options(self) -> dict[str, Any]:
        """The arguments that make this step again."""
        if self._custom:
            names = list(inspect.signature(type(self).__init__).parameters)[1:]
            return {name: getattr(self, name) for name in names if hasattr(self, name)}
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    def _find(self, sample: Any) -> Path:
        if self._found_field_path is not None:
            return self._found_field_path
        if self._field is None and self._custom:
            return ()
        return find_field(sample, self._kind, self._field, self)

    def _steps(self) -> "tuple[Transform, ...]":
        return (self,)

    def _replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"{type(self).__name__} is immutable: make a new one")
        if self._custom and _is_reserved(name):
            raise AttributeError(f"al.Transform uses the name {name} itself: choose another")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self._options().items())
        mask = "" if self._mask is None else f", mask={self._mask!r}"
        bound = "" if self._field is None else f".on({self._field!r}{mask})"
        return f"{self._name}({', '.join(options)}){bound}"


class Function(Transform):
    """A user's function of the whole sample."""

    _may_encode = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._random = takes_rng(function)
        self._copies = is_users(function)

    def _repeats(self, trust_functions: bool) -> bool:
        return trust_functions and not self._random

    def _apply(self, sample: Any, rng: Rng) -> Any:
        if self._field is not None:
            return super()._apply(sample, rng)
        return self._change(sample, rng)

    def _change(self, value: Any, rng: Rng) -> Any:
        if self._copies:  # it may work in place, and the value may be the dataset's own
            value = unshared(value)
        return _call_users(self.function, value, rng, self._random)


class Combination(Transform):
    """A step that is made of others."""

    transforms: tuple[Transform, ...]

    def _hold(self, transforms: Any) -> None:
        if not isinstance(transforms, Iterable):
            name = type(self).__name__
            raise TypeError(f"{name} takes a list of transforms, not {transforms!r}")
        self.transforms = tuple(map(as_transform, transforms))

    def on(self, field: Hashable, mask: Hashable | None = None) -> Self:
        """Every step acts on `field`. Those that move pixels move the field `mask` with it."""
        return self._holding(self._each_on(field, mask))

    def _holding(self, transforms: tuple[Transform, ...]) -> Self:
        """The same combination of other steps."""
        # A copy is made as a pickle is, so whatever a subclass derives from its steps is new.
        return copy.copy(self._replace(transforms=transforms))

    def _each_on(self, field: Hashable, mask: Hashable | None) -> tuple[Transform, ...]:
        """Steps that arrange fields go on acting on the whole sample."""
        return tuple(step.on(field, mask) if step._decodes else step for step in self.transforms)

    def _repeats(self, trust_functions: bool) -> bool:
        return all(step._repeats(trust_functions) for step in self.transforms)

    def _count_views(self, sample: Any, paths: list[Path]) -> int:
        """If its steps differ in that, each goes through the views by itself."""
        with contextlib.suppress(ValueError):
            if len(counts := {step._count_views(sample, paths) for step in self.transforms}) == 1:
                return counts.pop()
        return 0

    def _may_change(self, sample: Any) -> set[Path]:
        return {path for step in self.transforms for path in step._may_change(sample)}

    def _as_heads(self, before: int, after: Sequence[Transform], tail: Any) -> tuple[Any, Any]:
        """What stands in for a chain's `Head` and its `ClipHead` when this step comes first."""
        return None, None


def runs_users_code(step: Transform) -> bool:
    if isinstance(step, Combination):
        return any(map(runs_users_code, step.transforms))
    return step._may_encode


def _is_reserved(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name in vars(Transform)


def _call_users(
    function: Callable[..., Any], value: Any, rng: Rng, random: bool, name: str | None = None
) -> Any:
    result = function(value, rng=rng) if random else function(value)
    if result is None and value is not None:
        name = name or getattr(function, "__name__", repr(function))
        raise TypeError(f"the transform {name} returned None: it must return the sample")
    return result


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        # A torch module's own signature is (*args, **kwargs).
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # many C functions have no signature
        return False


def plain_function(name: str, function: Any) -> Callable[..., Any]:
    """Refuse what can't be called for its result on a worker thread."""
    arguments.function(name, function)
    if arguments.is_async(function):
        raise TypeError(
            f"{name} runs on a worker thread, so it must be a plain function, and {function!r} is "
            "async. Await things in the dataset's `get`."
        )
    return function  # type: ignore[no-any-return]


def is_torchvisions(step: Any) -> bool:
    """True also for a torch `Sequential` that holds such a step."""
    kinds = [(kind.__module__, kind.__name__) for kind in type(step).__mro__]
    if ("torch.nn.modules.container", "Sequential") in kinds:
        return any(
            ".transforms" in type(part).__module__ and is_torchvisions(part) for part in step
        )
    return any(module.startswith("torchvision.") for module, _ in kinds)


def batch_function(name: str, function: Any) -> Callable[..., Any]:
    if is_torchvisions(function):
        raise TypeError(
            f"torchvision's {type(function).__name__} would pass a {name}'s NumPy arrays through "
            'unchanged. Wrap it: al.Apply(fn, on="image", input="torch").'
        )
    return arguments.function(name, function)  # type: ignore[no-any-return]


def as_transform(step: Any) -> Transform:
    if isinstance(step, Transform):
        return step
    if isinstance(step, type) and issubclass(step, Transform):
        raise TypeError(f"a transform must be an instance: write {step.__name__}(...)")
    if isinstance(step, list | tuple):
        raise TypeError("a list is not a transform: wrap it in al.Compose([...])")
    if is_torchvisions(step):
        raise TypeError(
            f"torchvision's {type(step).__name__} would pass NumPy arrays through unchanged. "
            'Wrap it: al.Apply(fn, on="image", input="pil"), or input="torch".'
        )
    return Function(plain_function("a transform", step))
