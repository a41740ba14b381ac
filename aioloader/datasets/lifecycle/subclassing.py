"""How `Dataset` gets on with users' subclasses, and with the names that they choose."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from aioloader.datasets.lifecycle import guards
from aioloader.datasets.lifecycle.guards import is_ours

Method = TypeVar("Method", bound=Callable[..., Any])

_COROUTINES = ("open", "close", "get", "read")


class Fields:
    """The keys of a dataset's samples. It may block, to open the dataset or read one.

    Not a property, since a user's subclass may well assign to `self.fields`.
    """

    def __get__(self, dataset: Any, owner: type) -> Any:
        # Or a dataclass would take this for a default, and a wrapper's own lookup be passed over.
        if dataset is None or hasattr(owner, "__getattr__"):
            raise AttributeError("fields")
        return dataset._names_of_fields()


class _NoDefault:
    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, dataset: Any, owner: type) -> Any:
        name = self._method.__name__
        if dataset is None and name in inspect.get_annotations(owner):
            raise AttributeError(name)
        return self._method.__get__(dataset, owner)


def not_a_default(method: Method) -> Method:
    """For a method whose name a dataclass may well give to one of its fields."""
    return cast("Method", _NoDefault(method))


class _Yielding(_NoDefault):
    def __set_name__(self, definer: type, name: str) -> None:
        self._definer = definer

    def __get__(self, dataset: Any, owner: type) -> Any:
        name = self._method.__name__
        for base in owner.__mro__[owner.__mro__.index(self._definer) + 1 :]:
            if name in vars(base):
                return getattr(super(self._definer, owner if dataset is None else dataset), name)
        if dataset is not None and hasattr(owner, "__getattr__"):
            with contextlib.suppress(AttributeError, KeyError):
                return dataset.__getattr__(name)
        return super().__get__(dataset, owner)


def unless_taken(method: Method) -> Method:
    """As `not_a_default`. It also gives way to a later base class, and to a `__getattr__`."""
    return cast("Method", _Yielding(method))


def apply_rules(cls: Any, root: Any) -> None:
    """`root` is `Dataset`."""

    def definer(*names: str) -> Any:
        return next(base for base in cls.__mro__ if any(name in vars(base) for name in names))

    if (fetcher := definer("get", "read")) is not root:
        cls._fetches_with = "read" if "read" in vars(fetcher) else "get"
    if not is_ours(definer(*_COROUTINES)) and is_ours(definer("background")):
        cls.background = False  # users' coroutines move only when they ask for it
    cls._opens_itself = inspect.unwrap(cls.open) is not inspect.unwrap(root.open)
    cls._has_hooks = definer("open", "close") is not root
    for name in _COROUTINES:
        method = vars(definer(name))[name]
        from_a_mixin = name in ("open", "close") and not guards.is_guarded(method)
        if name in vars(cls) or from_a_mixin:
            setattr(cls, name, guards.guard(name, method))
