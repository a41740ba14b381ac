"""What a loader is asked for, and what it must then deliver, worked out without a loader."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import aioloader as al
from aioloader.sampling.seeds import sample_generator
from aioloader.transforms.chain import reference
from benchmarks.soak.sources import COUNT, PIXELS, UNRELIABLE


def _darken(sample: dict, rng: np.random.Generator) -> dict:
    return {**sample, "image": sample["image"] // int(rng.integers(1, 4))}


_RECIPES = {
    "none": [],
    "arithmetic": [al.ToTensor(), al.Multiply(255)],
    "fused": [al.RandomResizedCrop(32), al.RandomHorizontalFlip(), al.ToTensor(), al.Multiply(255)],
    "function": [al.RandomCrop(40), _darken, al.RandomVerticalFlip()],
}


class Draw(NamedTuple):
    index: int
    position: int
    """In the global order."""


@dataclass
class Scenario:
    source: str
    dataset: al.Dataset
    length: int
    bad: set[int]
    recipe: str
    streamed: bool
    options: dict[str, Any]
    """Those that decide the batches."""

    @classmethod
    def draw(cls, rng: random.Random, built_in: dict[str, Callable[[], al.Dataset]]) -> "Scenario":
        source, length = rng.choice([*UNRELIABLE, *built_in]), rng.randint(8, COUNT)
        streamed, ranks = rng.random() < 0.35, rng.choice([1, 1, 2, 3])
        even = not streamed and rng.random() < 0.5
        # Substitutes are the loader's own choice, which a stream's can't be told from.
        policy = rng.choice(["raise", "skip", "skip" if streamed else "replace"])
        options = {"batch_size": rng.choice([1, 4, 7, 32]), "seed": rng.randrange(2**32)}
        options |= {"on_error": policy, "rank": rng.randrange(ranks), "world_size": ranks}
        options |= {"even": even, "shuffle": not streamed and rng.choice([False, "full"])}
        bad: set[int] = set()
        if source in built_in:
            dataset = built_in[source]()
        else:
            bad = set(rng.sample(range(length), length // 8 * (policy != "raise")))
            faults = bad, 0.01 * (policy == "raise"), rng.choice([0, 0.002, 0.01])
            dataset = UNRELIABLE[source](*faults)
        dataset = dataset[:length]
        dataset = dataset.cache(rng.choice([50_000, "1GiB"])) if rng.random() < 0.2 else dataset
        return cls(source, dataset, length, bad, rng.choice(list(_RECIPES)), streamed, options)

    def loader(self, rng: random.Random, ordered: bool) -> al.DataLoader:
        """Each has its own mixture of the options that must change nothing."""
        data = self.dataset.stream() if self.streamed else self.dataset
        return al.DataLoader(
            data.transform(al.Compose(_RECIPES[self.recipe])),
            **self.options,
            ordered=ordered,
            concurrency=rng.choice([None, None, 1, 5]),
            num_workers=rng.choice([None, 1, 5]),
            prefetch=rng.choice([1, 2, 6]),
            memory_limit=rng.choice([1, "100KB", "1GiB"]),
            timeout=rng.choice([None, 30]),
            executor="process" if rng.random() < 0.03 else "thread",
            collate_fn=rng.choice([None, None, al.default_collate]),
            numa_node=rng.choice([None, "auto"]),
        )

    def steps(self, epoch: int) -> Iterator[list[Draw]]:
        order = list(range(self.length))
        if self.options["shuffle"]:
            sampler = al.RandomSampler(self.length, self.options["seed"])
            sampler.set_epoch(epoch)
            order = list(sampler)
        ranks, size = self.options["world_size"], self.options["batch_size"]
        order += order[: -self.length % ranks * self.options["even"]]
        mine = [Draw(index, place) for place, index in enumerate(order)]
        mine = mine[self.options["rank"] :: ranks]
        return (mine[start : start + size] for start in range(0, len(mine), size))

    def check(self, epoch: int, batches: list[dict]) -> None:
        """That these are the epoch's batches: each sample in its place, with its own draws."""
        found = iter(batches)
        must_stay_even = self.options["even"] and self.options["world_size"] > 1
        for step in self.steps(epoch):
            good = [draw for draw in step if draw.index not in self.bad]
            replaced = self.options["on_error"] == "replace" or (must_stay_even and not good)
            if not (due := step if replaced else good):
                continue
            batch = next(found, None)
            assert batch is not None, "a batch was lost"
            for draw, index, image in zip(due, batch["label"], batch["image"], strict=True):
                stands_in = draw.index in self.bad and index not in self.bad and index < self.length
                assert index == draw.index or stands_in, f"{index} came in place of {draw}"
                self._check_image(image, index, epoch, draw.position)
        assert next(found, None) is None, "there was a batch too many"

    def check_unordered(self, epoch: int, batches: list[dict]) -> None:
        due = [draw.index for step in self.steps(epoch) for draw in step]
        found = [index for batch in batches for index in batch["label"]]
        assert sorted(found) == sorted(index for index in due if index not in self.bad)

    def _check_image(self, image: np.ndarray, index: int, epoch: int, position: int) -> None:
        rng = sample_generator(self.options["seed"], epoch, position)
        sample = reference(
            al.Compose(_RECIPES[self.recipe]).transforms, {"image": PIXELS[index]}, rng
        )
        assert image.shape == sample["image"].shape
        grey_levels = np.abs(image.astype(float) - sample["image"]).mean()
        is_fused_jpeg = self.recipe == "fused" and not index % 3
        assert grey_levels <= (1.5 if is_fused_jpeg else 1e-3), f"sample {index} is not its own"
