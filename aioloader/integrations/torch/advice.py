"""The stats of torch's loader, in terms of its own options."""

from aioloader.pipeline.stats import Stats, summarise
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.meters import Meters
from aioloader.sampling.ranks import count_local_ranks
from aioloader.stages.settings import Settings


def translated_threads(num_workers: int) -> int:
    return min(max(1, num_workers), usable_cores(count_local_ranks()))


def stats_of(meters: Meters | None, num_workers: int, untranslated: str | None) -> Stats:
    translated = untranslated is None
    workers = translated_threads(num_workers) if translated else num_workers
    stats = summarise(meters, Settings(workers=max(1, workers)))
    changes: dict[str, object] = {"translated": translated, "workers": workers}
    if meters is not None:
        changes["translation"] = (
            "torchvision's ImageFolder and transforms ran on the fused path."
            if translated
            else f"The dataset ran as written: {untranslated}."
        )
    if stats.bottleneck != "consumer":
        changes["bottleneck"] = stats.bottleneck if translated else "fetch"
        changes["advice"] = _advice(stats, workers, translated)
    return stats._with(**changes)


def _advice(stats: Stats, workers: int, translated: bool) -> str:
    if not workers:
        return "Your loop waits while the dataset is read on its thread: pass num_workers."
    if translated and stats.bottleneck == "fetch":
        return "Reading the files takes the time: keep them on a fast disk."
    if translated and stats.bottleneck == "transform":
        return "Steps other than crops, resizes and flips take the time: raise num_workers."
    return "Your loop waits for the workers: raise num_workers if cores are free."
