"""Datasets that are made on demand, from each sample's index and a seed.

What there is to learn depends on the sizes alone. So a dataset with another `seed` holds new
samples of the same task, and can serve as the test set.
"""

from aioloader.datasets.synthetic.pictures import image_text_pairs, images
from aioloader.datasets.synthetic.sequences import audio, text, time_series
from aioloader.datasets.synthetic.vectors import (
    classification,
    contrastive_pairs,
    few_shot_episodes,
    regression,
)

__all__ = [
    "audio",
    "classification",
    "contrastive_pairs",
    "few_shot_episodes",
    "image_text_pairs",
    "images",
    "regression",
    "text",
    "time_series",
]
