"""Seeding the generators that users' code draws from without being handed one."""

import random
import sys
from typing import Any

import numpy as np


def seed_globals(seed: int) -> None:
    """Only for a thread that has them to itself."""
    random.seed(seed)
    np.random.seed(seed >> 32)  # wider seeds take twice as long
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(seed)


def is_generator(value: object) -> bool:
    torchs = getattr(sys.modules.get("torch"), "Generator", ())
    return isinstance(value, (np.random.Generator, np.random.RandomState, random.Random, torchs))


def reseed(generators: list[Any], seed: int) -> None:
    """In place, each with a stream that differs from the others' and from the globals'."""
    for number, generator in enumerate(generators, 1):
        words = np.random.SeedSequence([seed, number]).generate_state(2, np.uint64).tolist()
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(words).state
        elif isinstance(generator, np.random.RandomState):
            bits = generator._bit_generator
            generator.set_state(np.random.RandomState(type(bits)(words)).get_state(legacy=False))
        elif isinstance(generator, random.Random):
            generator.seed(words[0])
        else:
            generator.manual_seed(words[0])
