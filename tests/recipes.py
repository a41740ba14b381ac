"""One of each built-in transform, and a sample that all of them take."""

import numpy as np

import aioloader as al
from tests.support import picture, rng


def multimodal(seed=0):
    return {
        "image": picture(40, 50, seed),
        "mask": rng(seed).integers(0, 5, (40, 50)),
        "audio": al.Audio(rng(seed).normal(0, 0.1, (2, 4000)).astype("f4"), 8000),
        "text": "The quick brown Fox jumps over the lazy Dog " * 3,
        "features": rng(seed).normal(3, 2, 6).astype("f4"),
        "input_ids": np.arange(60),
        "label": 3,
    }


EVERY_TRANSFORM = [
    al.Add([1, 2, 3, 4, 5, 6]),
    al.Subtract(2),
    al.Multiply(0.5).on("audio"),
    al.Divide(3),
    al.Expression("x*a + b", a=2, b=np.arange(6)),
    al.Normalize(1, 2),
    al.MinMaxScale(),
    al.MinMaxScale(-1, 1, np.zeros(6), 9),
    al.Clip(2, np.inf),
    al.Clip(high=3),
    al.OneHot(60).on("input_ids"),
    al.AddNoise.gaussian(1, 2),
    al.AddNoise.uniform(-1, 1),
    al.AddNoise.snr((5, 20)),
    al.ToTensor(),
    al.Resize(20, "bicubic", max_size=22),
    al.CenterCrop((10, 20)),
    al.RandomCrop(30, padding=(1, 2), fill=(1, 2, 3)),
    al.RandomResizedCrop(16).on("image", mask="mask"),
    al.RandomHorizontalFlip(0.9),
    al.RandomVerticalFlip(0.9),
    al.RandomRotation(20, "bilinear", center=(3, 4), fill=9),
    al.Pad(3, padding_mode="reflect"),
    al.ColorJitter(0.4, (0.5, 0.6), 0.2, 0.1),
    al.Grayscale(3),
    al.GaussianBlur((3, 5)),
    al.RandomErasing(1, value="random"),
    al.RandAugment(4).on("image", mask="mask"),
    al.ImageAugmentation.builder().random_crop(20, 30).color_jitter(0.3).normalize().build(),
    al.Resample(16_000),
    al.ToMono(),
    al.PadOrTrim(0.7),
    al.RandomGain(-3, 3),
    al.TimeShift(0.1),
    al.SpeedPerturb([0.8, 1.2]),
    al.Compose([al.LogMel(40, scale="db"), al.SpecAugment(value=0)], fuse=False),
    al.Lowercase(),
    al.RandomWordDrop(0.3),
    al.RandomWordSwap(0.3),
    al.CharacterNoise(0.2, "xyz"),
    al.MaskTokens(99, 100, special_ids=[0, 1]),
    al.RandomApply([al.Add(1), al.Multiply(2)], 0.9),
    al.RandomChoice([al.Grayscale(), al.Lowercase()], [1, 2]),
    al.Select("text", "label"),
    al.Rename({"text": "caption"}),
    al.RandomAffine(20, (0.1, 0.2), (0.8, 1.2), 10, "bilinear", 9, (3, 4)),
    al.RandomGrayscale(0.9),
    al.RandomSolarize(100, 0.9),
    al.TrivialAugmentWide(31, "bilinear", fill=7),
    al.MultiView([al.RandomResizedCrop(16), al.Compose([al.RandomCrop(8), al.ToTensor()])]),
]
