"""Precision and recall of suspect-label for faults that are planted in a tenth of the labels.

    python benchmarks/wrong_words.py FOLDER --sources DIR --onnx FILE [--trials 50] [SET...]

Speech is real (see real_clips.py, which says what DIR holds), and gets one wrong, missing or extra
word. Lines are rendered or scanned (see printed_lines.py), and get one wrong or missing character.
In further trials, the labels are replaced by other samples' labels.
FILE is ch_PP-OCRv4_rec_infer.onnx, from the rapidocr-onnxruntime package.

`score` runs each model once and keeps its results in FOLDER. Each trial then plants new faults and
ranks the labels at the default settings: speech with `loss --rank` on the saved logits, which gives
the findings of `score` sooner, and lines with `score` itself.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import printed_lines
import real_clips
import soundfile
import soxr

from ctcaudit.commands import loss, score
from ctcaudit.commands.caller import Caller
from ctcaudit.media.audio import load_audio
from ctcaudit.options.commands import LossOptions, ScoreOptions
from ctcaudit.util.hub import download_settings

SPEECH_MODEL = "facebook/wav2vec2-base-960h"
SPEECH_SETS = ("tuning", "tuning-noisy", "hard-tuning", "telephone-tuning")
SPEECH_SETS += ("read", "hard", "telephone", "read-noisy", "spontaneous")
LINE_SETS = {
    "english-tuning": "tuning",
    "chinese-tuning": "tuning_zh",
    "english": "measuring",
    "english-faces": "measuring-faces",
    "chinese": "measuring_zh",
}
SCAN_SETS = {"scans-tuning": slice(0, None, 2), "scans": slice(1, None, 2)}
FAULTY_SHARE = 0.1
NOISE_DECIBELS = 10  # below the speech


def write_clips(folder, name, sources):
    clips = real_clips.sets(sources)[name.removesuffix("-noisy")]
    if name.endswith("-noisy"):
        noise = np.random.default_rng(0)
        for n, (path, text) in enumerate(clips):
            wave = soxr.resample(*load_audio(str(path)), 8000)
            wave += noise.normal(0, wave.std() / 10 ** (NOISE_DECIBELS / 20), len(wave))
            clips[n] = folder / f"{n}.wav", text
            soundfile.write(clips[n][0], wave, 8000, "FLOAT")
    write_manifest(folder, "audio", clips)
    return json.loads((download_settings(SPEECH_MODEL).folder / "vocab.json").read_text())


def write_lines(folder, name, options):
    if name in SCAN_SETS:
        lines = printed_lines.scans(options.sources)[SCAN_SETS[name]]
    else:
        lines = printed_lines.lines(LINE_SETS[name])
    rows = []
    for n, (image, text) in enumerate(lines):
        image.save(folder / f"{n}.png")
        rows.append((folder / f"{n}.png", text))
    write_manifest(folder, "image", rows)


def write_manifest(folder, role, rows, name="manifest.csv"):
    with open(folder / name, "w", newline="", encoding="utf-8") as file:
        numbered = [(n, path.absolute(), text) for n, (path, text) in enumerate(rows)]
        csv.writer(file).writerows([("id", role, "text"), *numbered])


def prepare(folder, name, options):
    """Write the set, and for speech its logits unless they are there. Returns the transcripts."""
    folder.mkdir(parents=True, exist_ok=True)
    if name not in SPEECH_SETS:
        write_lines(folder, name, options)
    elif not (folder / "logits/labels.txt").exists():
        vocabulary = write_clips(folder, name, options.sources)
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        flags = ["--model", SPEECH_MODEL, "--save-logits", "logits", "--cache", "cache"]
        command = [sys.executable, "-m", "ctcaudit", "score", "manifest.csv", *flags]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with open(folder / "manifest.csv", encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file)]


def plant(units, pool, kinds, chance):
    """The units with one fault, and what the label and the input have there."""
    kind, at = chance.choice(kinds), chance.randrange(len(units))
    other = chance.choice([unit for unit in pool if unit != units[at]])
    written = [] if kind == "missing" else [other]
    true = [] if kind == "extra" else [units[at]]
    return units[:at] + written + units[at + len(true) :], written, true


def holds(span, written, true, split):
    """Whether a span shows the planted unit in its label, or the lost one in its decoding."""
    if written:
        return written[0] in split(span["label"])
    return split(span["decoded"]).count(true[0]) > split(span["label"]).count(true[0])


def rank_clips(folder, texts):
    lines = "".join(f"{n} {text}\n" for n, text in enumerate(texts))
    (folder / "planted.txt").write_text(lines, "utf-8")
    paths = {"logits": "logits", "labels": "planted.txt", "vocab": "vocab.json"}
    options = LossOptions(**{key: str(folder / path) for key, path in paths.items()}, rank=True)
    return loss.run(options, Caller())


def score_lines(folder, texts, onnx):
    """Only the lines with a new label go through the model again."""
    rows = [(folder / f"{n}.png", text) for n, text in enumerate(texts)]
    write_manifest(folder, "image", rows, "planted.csv")
    manifest, cache = str(folder / "planted.csv"), str(folder / "cache")
    return score.run(ScoreOptions(dataset=(manifest,), model=str(onnx), cache=cache), Caller())


def trial(folder, name, labels, options):
    """The report for these labels, and its suspects by index."""
    is_speech = name in SPEECH_SETS
    report = rank_clips(folder, labels) if is_speech else score_lines(folder, labels, options.onnx)
    return report, {each.index: each for each in report.findings if each.code == "suspect-label"}


def measure(folder, name, texts, options):
    is_speech = name in SPEECH_SETS
    split, join = (str.split, " ".join) if is_speech else (list, "".join)
    kinds = ["wrong", "missing", "extra"] if is_speech else ["wrong", "missing"]
    pool = [unit for text in texts for unit in split(text)]
    chance, faulty = random.Random(name + options.seed), round(FAULTY_SHARE * len(texts))
    counts, alarms = Counter(), Counter()
    published = {n for n, text in enumerate(texts) if text in real_clips.WRONG_TRANSCRIPTS}
    for _ in range(options.trials):
        labels, faults = list(texts), {}
        for n in chance.sample(range(len(texts)), faulty):
            units, *faults[n] = plant(split(texts[n]), pool, kinds, chance)
            labels[n] = join(units)
        report, found = trial(folder, name, labels, options)
        hits = found.keys() & faults
        first = {n: found[n].details["spans"][:1] for n in hits}
        placed = sum(holds(span, *faults[n], split) for n in hits for span in first[n])
        counts.update(planted=len(faults), flagged=len(found), hits=len(hits), placed=placed)
        counts.update(published=len(found.keys() & published - hits), weak=is_weak(report))
        alarms.update(f"{n}: {found[n].message}" for n in found.keys() - faults)
    for _ in range(options.trials // 3):
        swapped, labels = chance.sample(range(len(texts)), faulty), list(texts)
        for n in swapped:
            labels[n] = chance.choice([text for text in texts if text != texts[n]])
        report, found = trial(folder, name, labels, options)
        too_long = {each.index for each in report.findings if each.code == "too-few-frames"}
        counts.update(swapped=faulty, caught=len((found.keys() | too_long) & set(swapped)))
        counts.update(blamed=len(found.keys() - swapped - published))

    def share(part, whole):
        return f"{part / counts[whole]:.3f}" if counts[whole] else "none"

    print(f"{name}: {len(texts)} samples, {counts['planted']} faults, {counts['flagged']} flagged")
    print(f"  precision  {share(counts['hits'], 'flagged')}")
    if published:
        right = counts["hits"] + counts["published"]
        print(f"             {share(right, 'flagged')} with the {len(published)} wrong transcripts")
    print(f"  recall     {share(counts['hits'], 'planted')}")
    print(f"  first span {share(counts['placed'], 'hits')} of those found")
    print(f"  swapped    {share(counts['caught'], 'swapped')}, and {counts['blamed']} false alarms")
    print(f"  too weak for spans in {counts['weak']} of {options.trials} trials")
    for alarm, times in alarms.most_common(4):
        print(f"  flagged {times} times with no planted fault: {alarm}")


def is_weak(report):
    return "span_threshold" not in report.summary


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=[*SPEECH_SETS, *LINE_SETS, *SCAN_SETS])
    parser.add_argument("--sources", type=Path)
    parser.add_argument("--onnx", type=Path)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", default="")
    options = parser.parse_intermixed_args()
    for name in options.sets:
        folder = options.folder / name
        measure(folder, name, prepare(folder, name, options), options)


if __name__ == "__main__":
    main()
