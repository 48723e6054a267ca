"""How many planted faults an English model finds in other languages, with `--normalize romanize`.

    python benchmarks/romanize.py SOURCES FOLDER

SOURCES/asterisk holds Debian's asterisk-core-sounds-es, -es-wav, -ru and -ru-wav, unpacked by
`dpkg -x`. Of 55 telephone prompts in each language, 5 get another prompt's transcript, and 5 lose
the second half of their own.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

import real_clips
import soundfile
from wrong_words import SPEECH_MODEL, write_manifest

CLIPS, FAULTS = 55, 5


def measure(language, sources, folder):
    prompts = real_clips.asterisk(sources, language)
    prompts = [(path, text) for path, text in prompts if 2 <= soundfile.info(path).duration <= 5]
    random.Random(language).shuffle(prompts)
    clips, others = prompts[:CLIPS], [text for _, text in prompts[CLIPS:]]
    for n, (path, text) in enumerate(clips[: 2 * FAULTS]):
        as_long = min(
            (each for each in others if each != text), key=lambda t: abs(len(t) - len(text))
        )
        half = " ".join(text.split()[: len(text.split()) // 2])
        clips[n] = path, as_long if n < FAULTS else half
    write_manifest(folder, "audio", clips)
    flags = [
        "--model",
        SPEECH_MODEL,
        "--normalize",
        "romanize,upper",
        "--unknown",
        "drop",
        "--json",
    ]
    command = [sys.executable, "-m", "ctcaudit", "score", "manifest.csv", *flags]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    found = [each["index"] for each in report["findings"] if each["code"] == "suspect-label"]
    swapped, cut = (sum(n // FAULTS == kind for n in found) for kind in (0, 1))
    print(f"{language}: {swapped} swapped and {cut} cut found, {len(found) - swapped - cut} false")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for language in "es", "ru":
        measure(language, options.sources, options.folder)
