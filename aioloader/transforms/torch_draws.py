"""Makes torch draw from a sample's generator, on this thread alone.

Seeding torch's global generator would race with the other workers, and with the model's dropout.
This module imports torch, so it is imported only when needed.
"""

from typing import Any

import numpy as np
import torch

_DRAWS = frozenset(
    {"rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson"}
    | {"uniform_", "normal_", "bernoulli_", "random_", "exponential_", "log_normal_"}
    | {"_sample_dirichlet", "_standard_gamma"}
)
_DRAWS_ALIKE = {"rand_like": "uniform_", "randn_like": "normal_"}


class DrawingFrom(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._rng = rng
        self._generator: Any = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if (name not in _DRAWS and name not in _DRAWS_ALIKE) or kwargs.get("generator"):
            return function(*args, **kwargs)
        kwargs.pop("generator", None)
        if self._generator is None:
            self._generator = torch.Generator().manual_seed(int(self._rng.integers(2**63)))
        if name in _DRAWS_ALIKE:
            blank = torch.empty_like(*args, **kwargs)
            return getattr(blank, _DRAWS_ALIKE[name])(generator=self._generator)
        return function(*args, **kwargs, generator=self._generator)
