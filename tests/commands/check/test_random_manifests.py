"""Odd manifests and flags give a consistent report or a refusal, never a crash or a warning."""

import os
import random

import pytest

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.report.codes import CODES
from tests.commands.check.datasets import write_jsonl, write_vocab
from tests.media.clips import encode, picture, signal, write_wav

ROUNDS = int(os.environ.get("CTCAUDIT_FUZZ_ROUNDS", "150"))
COUNTS = [0, 1, 7, 400, 16_000, 10**12, None]
SECONDS = [0, 0.01, 0.3, 1, 2.25, 1e9, None]
VALUES = {
    "id": ["a", "b", "", None],
    "audio": ["a.wav", "cut.wav", "zero.wav", "empty.wav", "a.png", "gone.wav", "cat |", "", None],
    "image": ["a.png", "a.wav", "gone.png", "turned.jpg", None],
    "sample_rate": [1, 8000, 44_100, 10**7, None],
    **dict.fromkeys(["frames", "num_samples", "feature_frames", "width", "height"], COUNTS),
    **dict.fromkeys(["duration", "offset"], SECONDS),
}
RULES = [
    *({"model": name} for name in ("wav2vec2", "zipformer", "pylaia", "kraken", "paddleocr")),
    *[{}, {}, {"frames": 3}, {"stride": 4}, {"frame_ms": 20}, {"model": "cap:w=2"}],
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_random_manifests(tmp_path):
    whole = write_wav(tmp_path / "a.wav", 9000, rate=8000).read_bytes()
    files = {"cut.wav": whole[:900], "zero.wav": encode(signal(900) * 0), "a.png": picture()}
    files |= {"empty.wav": encode(signal(0)), "turned.jpg": picture("JPEG", orientation=6)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    vocab = write_vocab(tmp_path / "v.json", "<pad>", "a", "b")
    extras = {"speed": "0.9,1.1", "margin": 2, "max_label_length": 2, "outliers": True}
    extras |= {"vocab": vocab, "tokenizer": "words", "write_clean": tmp_path / "clean.jsonl"}
    chance, reports = random.Random(0), 0
    for _ in range(ROUNDS):
        names = chance.sample(list(VALUES), chance.randint(1, 6))
        rows = [
            {"text": chance.choice(["", "a", "abba", "a é", "aa" * 40, None])}
            | {name: chance.choice(VALUES[name]) for name in names}
            for _ in range(chance.randint(1, 12))
        ]
        options = chance.choice(RULES) | dict(chance.sample(list(extras.items()), 2))
        if "vocab" in options:
            options["unknown"] = chance.choice(["unk", "drop", "skip-sample"])
        options["media"] = chance.choice(["auto", "header", "full", "skip"])
        path = write_jsonl(tmp_path / "m.jsonl", *rows)
        try:
            known = path.with_name("known.json") if chance.random() < 0.1 else None
            report = ctcaudit.check(path, **options, max_findings=0, write_baseline=known)
        except InputError:
            continue
        reports += 1
        samples = report.to_arrow().to_pylist()
        assert len(samples) + report.summary.get("skipped", 0) == len(rows)
        for sample in samples:
            errors = {code for code in sample["codes"] if CODES[code].severity == "error"}
            unfit = errors & {"too-few-frames", "input-too-short"}
            assert len(unfit) == (sample["feasible"] is False), (rows, options)
            if sample["feasible"] is None:
                assert errors, (rows, options)
            else:
                assert sample["feasible"] == (sample["frames"] >= max(sample["min_frames"], 1))
    assert reports > ROUNDS // 3
