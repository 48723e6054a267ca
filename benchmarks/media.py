"""Time the reading of media beside plain loops over soundfile and Pillow that find a cut too.

    python benchmarks/media.py [--files 20000] [--runs 3] [--folder DIR]

The files are in the page cache. "check" is the whole audit of a manifest that names them, in
this process.
"""

import argparse
import io
import os
import shutil
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image, ImageDraw

import ctcaudit

DISTINCT = 100  # files are copies of this many


def clip(random, format):
    """One to three seconds of a tone in noise, which FLAC halves as it does speech."""
    times = np.arange(random.integers(16_000, 48_000))
    samples = 0.1 * np.sin(times * random.uniform(0.02, 0.2)) + random.normal(0, 0.002, len(times))
    file = io.BytesIO()
    soundfile.write(file, samples, 16_000, format=format)
    return file.getvalue()


def line(random, format):
    image = Image.new("L", (int(random.integers(200, 900)), 48), 255)
    ImageDraw.Draw(image).text((4, 8), "a line of text " * 6, fill=0, font_size=24)
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def write_dataset(folder, role, make, formats, count):
    random, paths = np.random.default_rng(0), []
    kinds = [formats[number % len(formats)] for number in range(DISTINCT)]
    contents = [make(random, format) for format in kinds]
    for number in range(count):
        path = folder / f"{number}.{kinds[number % DISTINCT].lower()}"
        if not path.exists():
            path.write_bytes(contents[number % DISTINCT])
        paths.append(str(path))
    manifest = folder / f"{role}.csv"
    manifest.write_text(f"{role},text\n" + "".join(f"{Path(path).name},hello\n" for path in paths))
    return manifest, paths


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def frames_by_check(manifest, model, cache=None):
    report = ctcaudit.check(manifest, model=model, cache=cache)
    assert report.ok
    return report.to_arrow()["frames"].to_pylist()


def frames_by_soundfile(paths):
    frames = []
    for path in paths:
        with soundfile.SoundFile(path) as sound:
            if sound.format == "WAV":
                assert "should be" not in sound.extra_info
            else:
                sound.seek(sound.frames - 1)
                assert len(sound.read(1)) == 1
            frames.append((sound.frames - 80) // 320)
    return frames


def frames_by_pillow(paths):
    frames = []
    for path in paths:
        with Image.open(path) as image:
            image.load()
            frames.append(image.width // 8)
    return frames


def compare(peer_name, peer, manifest, model, paths, runs):
    """Each run times the loop and then ctcaudit, so that a busy moment slows both."""
    cache, times = manifest.parent / "cache", defaultdict(list)
    for _ in range(runs):
        shutil.rmtree(cache, ignore_errors=True)
        peer_seconds, expected = timed(partial(peer, paths))
        times[peer_name].append((peer_seconds, 1))
        for name, folder in [("check", None), ("filling the cache", cache), ("from it", cache)]:
            seconds, frames = timed(partial(frames_by_check, manifest, model, folder))
            assert frames == expected
            times[name].append((seconds, seconds / peer_seconds))
    for name, pairs in times.items():
        seconds, ratio = np.median(pairs, axis=0)
        print(f"  {name:<24}{seconds / len(paths) * 1e6:6.0f} us a file  {ratio:.2f}x the time")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the files here, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{os.cpu_count()} cores, median of {options.runs}")
        print(f"{options.files:,} WAV and FLAC files")
        manifest, paths = write_dataset(folder, "audio", clip, ["WAV", "FLAC"], options.files)
        compare(
            "a loop over soundfile", frames_by_soundfile, manifest, "wav2vec2", paths, options.runs
        )
        print(f"{options.files:,} PNG and JPEG files")
        manifest, paths = write_dataset(folder, "image", line, ["PNG", "JPEG"], options.files)
        compare("a loop over Pillow", frames_by_pillow, manifest, "pylaia", paths, options.runs)


if __name__ == "__main__":
    main()
