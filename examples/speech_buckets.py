"""Speech as padded log-mels, with clips of like length batched together."""

import argparse

import aioloader as al


def seconds(sample: dict) -> float:
    return sample["audio"].samples.shape[-1] / sample["audio"].sample_rate


def padding_share(loader: al.DataLoader) -> float:
    used = held = 0
    for batch in loader:
        clips, _mels, frames = batch["audio"].shape
        used, held = used + batch["audio_lengths"].sum(), held + clips * frames
    return 1 - used / held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="WAV, FLAC, MP3 or Ogg files")
    folder = parser.parse_args().folder
    clips = al.AudioFolder(folder) if folder else al.synthetic.audio(200, seconds=(0.2, 2))

    # This decodes every clip once. Take the lengths from a manifest, if you have one.
    lengths = list(clips.stream().map(seconds))
    steps = [al.ToMono(), al.Resample(16_000), al.RandomGain(), al.LogMel(), al.SpecAugment()]
    features = clips.transform(al.Compose(steps))

    buckets = al.BucketSampler(lengths, max_padded=8 * max(lengths))
    bucketed = al.DataLoader(features, batch_sampler=buckets, collate_fn=al.PadCollate())
    shuffled = al.DataLoader(features, 16, shuffle=True, collate_fn=al.PadCollate())
    print(f"padding: {padding_share(bucketed):.0%} by length, {padding_share(shuffled):.0%} random")


if __name__ == "__main__":
    main()
