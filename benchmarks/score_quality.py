"""Precision and recall of `ctcaudit score`, on synthetic speech with planted faults.

    python benchmarks/score_quality.py FOLDER [SET...]

The sets have different sentences and voices. `tuning` chose the misfit's least threshold, and
`measuring` measures it, without spans. The speech and the model's results are kept in FOLDER, so
that a second run is quick. The first needs piper-tts, and downloads the voices and model.
"""

import csv
import json
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import soundfile

HERE = Path(__file__).resolve().parent
MODEL = "facebook/wav2vec2-base-960h"
VOICES = {"tuning": "en_US-ljspeech-medium", "measuring": "en_US-john-medium"}
FAULTS = ("swapped transcript", "half the words missing", "audio cut short")
FAULTY_SHARE = 0.1


def spoken(folder: Path, number: int, sentence: str, voice: str) -> Path:
    path = folder / "spoken" / f"{number:03}.wav"
    if not path.exists():
        sys.path.append(str(HERE.parent / "sample_data"))
        from speech import RATE, speak

        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, speak(sentence, voice), RATE)
    return path


def without_half(text: str, chance: random.Random) -> str:
    """A run of half the words is lost, at any place."""
    words = text.split()
    lost = (len(words) + 1) // 2
    start = chance.randrange(len(words) - lost + 1)
    return " ".join(words[:start] + words[start + lost :])


def cut_short(path: Path, chance: random.Random) -> Path:
    """40% to 70% of the clip is left."""
    audio, rate = soundfile.read(path, dtype="int16")
    cut = path.parent.parent / f"cut-{path.name}"
    soundfile.write(cut, audio[: int(len(audio) * chance.uniform(0.4, 0.7))], rate)
    return cut


def build(folder: Path, name: str) -> list[str | None]:
    """Write manifest.csv. Returns each sample's planted fault."""
    sentences = (HERE / "sentences" / f"{name}.txt").read_text("utf-8").splitlines()
    texts = [re.sub(r"[^A-Z' ]", "", sentence.upper()) for sentence in sentences]
    chance = random.Random(name)
    faults: list[str | None] = [None] * len(texts)
    for turn, n in enumerate(chance.sample(range(len(texts)), round(FAULTY_SHARE * len(texts)))):
        faults[n] = FAULTS[turn % len(FAULTS)]
    rows = [("id", "audio", "text")]
    for n, (sentence, text, fault) in enumerate(zip(sentences, texts, faults, strict=True)):
        audio = spoken(folder, n, sentence, VOICES[name])
        if fault == "swapped transcript":
            text = chance.choice(texts[:n] + texts[n + 1 :])
        elif fault == "half the words missing":
            text = without_half(text, chance)
        elif fault == "audio cut short":
            audio = cut_short(audio, chance)
        rows.append((f"{name}-{n:03}", audio.relative_to(folder).as_posix(), text))
    with open(folder / "manifest.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return faults


def score(folder: Path) -> dict:
    arguments = ["score", "manifest.csv", "--model", MODEL, "--json", "--cache", "cache"]
    arguments += ["--threshold", "2"]
    command = [sys.executable, "-m", "ctcaudit", *arguments, "--save-logits", "logits"]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    if "error" in report:
        sys.exit(report["error"]["message"])
    return report


def show(name: str, faults: list[str | None], report: dict) -> None:
    found = {
        finding["index"]: finding["code"]
        for finding in report["findings"]
        if finding["code"] in ("suspect-label", "too-few-frames")
    }
    planted = Counter(filter(None, faults))
    caught = Counter(faults[n] for n in found if faults[n])
    hits, threshold = caught.total(), report["summary"]["threshold"]
    print(f"{name}: {len(faults)} utterances, voice {VOICES[name]}, threshold {threshold:.2f}")
    print(f"  precision {hits}/{len(found)} = {hits / max(len(found), 1):.3f}")
    print(f"  recall    {hits}/{planted.total()} = {hits / planted.total():.3f}")
    print(f"  flagged as {dict(Counter(found.values()))}")
    for fault in FAULTS:
        print(f"  {fault}: {caught[fault]}/{planted[fault]}")
    for n, sample in enumerate(report["samples"]):
        if (n in found) != bool(faults[n]):
            what = f"missed ({faults[n]})" if faults[n] else "false alarm"
            print(f"  {what}: {sample['id']}, misfit {sample['misfit']}, {sample['decoded']!r}")


def main(work: str, *names: str) -> None:
    for name in names or VOICES:
        folder = Path(work, name)
        faults = build(folder, name)
        show(name, faults, score(folder))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
