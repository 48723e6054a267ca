"""Real speech with its published transcripts, from the test data of speech toolkits.

None of it is part of this project. SOURCES is a folder that holds a clone of each of

    coqui-ai/TTS  NVIDIA/tacotron2  NVIDIA/OpenSeq2Seq  speechbrain/speechbrain  wenet-e2e/wenet
    MontrealCorpusTools/Montreal-Forced-Aligner

and a copy of /usr/share/pocketsphinx, from Debian's pocketsphinx-testdata. No clip is left out
for what the model makes of it, and no transcript is corrected.
"""

import csv
import json
import re
from pathlib import Path

Clip = tuple[Path, str]


def sets(sources: Path) -> dict[str, list[Clip]]:
    """`tuning` chose the threshold. Only LJ Speech's reader is in two sets, with other clips."""
    lj, aligner = lj_speech(sources), sources / "Montreal-Forced-Aligner/tests/data"
    found = {
        "tuning": [*pocketsphinx(sources), *speechbrain(sources), *lj[0::2]],
        "read": [*openseq2seq(sources), *lj[1::2], wenet(sources), *labs(aligner, "61-*")],
        "spontaneous": labs(aligner, "multilingual_ipa*"),
    }
    return {name: [(path, plain(text)) for path, text in clips] for name, clips in found.items()}


def plain(text: str) -> str:
    """In the model's alphabet."""
    return " ".join(re.sub(r"[^A-Z']", " ", text.upper()).split())


def pocketsphinx(sources: Path) -> list[Clip]:
    clips = []
    for listing in sorted(sources.glob("pocketsphinx/test/data/*/*transcription")):
        for text, name in re.findall(r"<s>(.*)</s> \((.*)\)", listing.read_text()):
            clips.append((listing.with_name(f"{name}.wav"), text))
    return clips


def speechbrain(sources: Path) -> list[Clip]:
    samples = sources / "speechbrain/tests/samples"
    files = [samples / f"annotation/ASR_{part}.json" for part in ("train", "dev")]
    rows = [row for file in files for row in json.loads(file.read_text()).values()]
    return [(samples / "ASR" / Path(row["wav"]).name, row["words"]) for row in rows]


def lj_speech(sources: Path) -> list[Clip]:
    lists = sources.glob("tacotron2/filelists/*.txt")
    lines = [line.split("|") for file in lists for line in file.read_text("utf-8").splitlines()]
    texts = {Path(name).stem: text for name, text in lines}
    paths = sorted(sources.glob("TTS/tests/data/ljspeech/wavs/*.flac"))
    return [(path, texts[path.stem]) for path in paths]


def openseq2seq(sources: Path) -> list[Clip]:
    clone = sources / "OpenSeq2Seq"
    with open(clone / "open_seq2seq/test_utils/toy_speech_data/toy_data.csv") as file:
        return sorted({(clone / r["wav_filename"], r["transcript"]) for r in csv.DictReader(file)})


def wenet(sources: Path) -> Clip:
    folder = sources / "wenet/test/resources/dataset"
    name, text = (folder / "text").read_text("utf-8").splitlines()[1].split(maxsplit=1)
    return folder / f"{Path(name).name}.wav", text


def labs(data: Path, pattern: str) -> list[Clip]:
    texts = sorted((data / "lab").glob(pattern))
    return [(data / "wav" / f"{text.stem}.flac", text.read_text("utf-8")) for text in texts]
