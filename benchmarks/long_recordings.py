"""Joins real clips into long recordings, and runs wav2vec2 on them. A folder keeps the results."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import real_clips
import soundfile
import soxr

from ctcaudit.inference.runners import runner
from ctcaudit.inference.runners.opening import open_runner
from ctcaudit.media.audio import load_audio
from ctcaudit.options.groups import ModelRunOptions

MODEL, RATE, STRIDE = "facebook/wav2vec2-base-960h", 16000, 320
# Each recording's sets of clips, and how many clips it takes. Prices are chosen on "tuning" alone.
RECORDINGS = {
    "tuning-clean": (("hard-tuning", "tuning"), 30),
    "tuning-silences": (("hard-tuning", "tuning"), 12),
    "tuning-noisy": (("hard-tuning", "tuning"), 45),
    "clean": (("hard", "read"), 75),
    "silences": (("hard", "read"), 15),
    "hiss": (("hard", "read"), 30),
    "noisy": (("hard", "read"), 45),
}
NOISE_DECIBELS = {"noisy": 10, "hiss": 20}  # below the speech, in a channel of 8 kHz
runner.LONGEST_PASS_SECONDS = 60  # run all recordings in windows, as an hour would be


@dataclass
class Clip:
    path: Path
    text: str
    start: float  # seconds into the recording
    end: float
    scores: np.ndarray  # of the clip on its own, without noise


@dataclass
class Recording:
    path: Path
    scores: np.ndarray
    clips: list[Clip]
    unspoken: list[str]  # the transcripts of other clips


@cache
def _runner():
    return open_runner(MODEL, ModelRunOptions(device="cpu"))[0]


def _scores(wave, path):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, runner.recognize(_runner(), [wave])[0].logits)
    return np.load(path)


def make_recording(name, sources, folder):
    set_names, count = RECORDINGS[name]
    sets, rng = real_clips.sets(sources), np.random.default_rng(list(name.encode()))
    pool = [(f"{each}/{n}", *clip) for each in set_names for n, clip in enumerate(sets[each])]
    order, parts, clips = rng.permutation(len(pool)), [], []
    for n, (key, path, text) in enumerate(pool[index] for index in order[:count]):
        wave = soxr.resample(*load_audio(str(path)), RATE)
        start = sum(map(len, parts)) / RATE
        clips.append(
            Clip(path, text, start, start + len(wave) / RATE, _scores(wave, folder / f"{key}.npy"))
        )
        pause = np.zeros(-len(wave) % STRIDE)
        if name.endswith("silences"):  # digital silence and faint hiss in turn
            pause = rng.normal(0, n % 2 * 1e-3, len(pause) + STRIDE * rng.integers(100, 1500))
        parts += [wave * (0.05 / wave.std()), pause]
    wave = np.concatenate(parts)
    if decibels := NOISE_DECIBELS.get(name.removeprefix("tuning-")):
        wave = soxr.resample(wave, RATE, 8000)
        wave += rng.normal(0, wave.std() / 10 ** (decibels / 20), len(wave))
        wave = soxr.resample(wave, 8000, RATE)
    wave, path = wave.astype(np.float32), folder / f"{name}.wav"
    soundfile.write(path, wave, RATE, "FLOAT")
    other_sets = [each for each in ("tuning", "read") if each not in set_names]
    unspoken = [text for _, text in sets[other_sets[0]] if len(text.split()) > 5]
    return Recording(path, _scores(wave, path.with_suffix(".npy")), clips, unspoken)
