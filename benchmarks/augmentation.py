"""Augmented photos and log-mel speech, against the same work under a torch DataLoader."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

import aioloader as al
from benchmarks.harness import Row, alternate_in_processes, best, contender, ratio_row
from benchmarks.photos import repeat_by_links
from benchmarks.recipes import BATCH, MEAN, STD

_CORES = len(os.sched_getaffinity(0))
_PHOTOS, _CLIPS, _CLIP_BATCH = 1500, 6000, 32


def _torch_loader(dataset, batch_size: int, workers: int, **options):
    import torch

    if workers:
        options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(dataset, batch_size, True, num_workers=workers, **options)


def _our_photos(folder: Path, resize: bool):
    steps = al.ImageAugmentation.builder()
    steps = (steps.resize(256) if resize else steps).random_crop(224, 224)
    steps = steps.random_horizontal_flip(0.5).random_rotation(-15, 15)
    steps = steps.color_jitter(0.2, 0.2, 0.2, 0.1).normalize(MEAN, STD)
    return al.ImageFolder(folder).transform(steps.build()).batch(BATCH, shuffle=True)


def _torchvision_photos(folder: Path, resize: bool, workers: int, tensors: bool):
    import torch
    from torchvision import datasets, io, transforms
    from torchvision.transforms import v2

    tv = v2 if tensors else transforms
    steps = [tv.Resize(256)] * resize + [tv.RandomCrop(224), tv.RandomHorizontalFlip()]
    steps += [tv.RandomRotation(15), tv.ColorJitter(0.2, 0.2, 0.2, 0.1)]
    steps += [v2.ToDtype(torch.float32, scale=True) if tensors else tv.ToTensor()]
    options = {"loader": lambda path: io.decode_image(path, "RGB")} if tensors else {}
    photos = datasets.ImageFolder(folder, tv.Compose([*steps, tv.Normalize(MEAN, STD)]), **options)
    return _torch_loader(photos, BATCH, workers)


def _shrink(folder: Path, target: Path) -> Path:
    for path in folder.glob("*/*"):
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        pixels = al.Resize(256)(al.EncodedImage(path.read_bytes()))
        Image.fromarray(pixels).save(target / path.parent.name / f"{path.stem}.jpg", quality=90)
    return target


def photos(folder: Path, rounds: int) -> Iterator[Row]:
    for resize, work in ((True, "resized in the chain"), (False, "stored at 256")):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as links:
            source = folder if resize else _shrink(folder, Path(scratch))
            linked = repeat_by_links(source, Path(links), _PHOTOS)
            contenders = {"aioloader": contender(_our_photos, linked, resize)}
            for workers, tensors in ((_CORES, False), (_CORES + 1, False), (_CORES, True)):
                name = f"torchvision {'v2' if tensors else 'classic'}, {workers} workers"
                contenders[name] = contender(_torchvision_photos, linked, resize, workers, tensors)
            seconds = alternate_in_processes(contenders, rounds)
        peer = best(seconds, "torchvision")
        yield ratio_row(f"the builder's chain, {work}", seconds, peer, samples=_PHOTOS)


def _our_speech(folder: Path, rate: int | None):
    steps = [al.Resample(rate)] if rate else []
    clips = al.AudioFolder(folder).transform(al.Compose([*steps, al.LogMel()]))
    return clips.batch(_CLIP_BATCH, shuffle=True, collate_fn=al.PadCollate())


class _TorchClips:
    """Whisper's own way to its features: `torch.stft`, and a matrix of filters made once."""

    def __init__(self, folder: Path, rate: int | None) -> None:
        import torch
        from transformers.audio_utils import mel_filter_bank

        self.paths, self.rate = sorted(map(str, folder.glob("*/*"))), rate
        rate = rate or soundfile.info(self.paths[0]).samplerate
        filters = mel_filter_bank(201, 80, 0, rate / 2, rate, "slaney", "slaney")
        self.filters, self.window = (
            torch.tensor(filters.T, dtype=torch.float32),
            torch.hann_window(400),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int):
        import soxr
        import torch

        samples, rate = soundfile.read(self.paths[index], dtype="float32")
        samples = torch.from_numpy(
            soxr.resample(samples, rate, self.rate) if self.rate else samples
        )
        spectra = torch.stft(samples, 400, 160, window=self.window, return_complex=True)[:, :-1]
        levels = (self.filters @ spectra.abs() ** 2).clamp(min=1e-10).log10()
        return ((torch.maximum(levels, levels.max() - 8) + 4) / 4).T


def _pad(clips):
    import torch

    return torch.nn.utils.rnn.pad_sequence(clips, True).mT, torch.tensor([*map(len, clips)])


def _torch_speech(folder: Path, rate: int | None, workers: int):
    clips = _TorchClips(folder, rate)
    ours = _our_speech(folder, rate).dataset[0]["audio"]
    np.testing.assert_allclose(ours, clips[0].T, atol=1e-3)
    return _torch_loader(clips, _CLIP_BATCH, workers, collate_fn=_pad)


def _write_clips(folder: Path) -> Path:
    for number, sample in enumerate(al.synthetic.audio(300, (0.2, 0.7), 8000).stream()):
        soundfile.write(folder / f"{number}.wav", sample["audio"].samples[0], 8000)
    return folder


def speech(folder: str | None, rounds: int) -> Iterator[Row]:
    """Without a folder of mono clips, on generated ones."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as links:
        linked = repeat_by_links(Path(folder or _write_clips(Path(scratch))), Path(links), _CLIPS)
        for rate, work in ((None, "at their own rate"), (16_000, "resampled to 16 kHz")):
            contenders = {"aioloader": contender(_our_speech, linked, rate)}
            for workers in (0, _CORES, _CORES + 1):
                contenders[f"torch, {workers} workers"] = contender(
                    _torch_speech, linked, rate, workers
                )
            seconds = alternate_in_processes(contenders, rounds)
            peer = best(seconds, "torch")
            yield ratio_row(f"clips to padded log-mels, {work}", seconds, peer, samples=_CLIPS)
