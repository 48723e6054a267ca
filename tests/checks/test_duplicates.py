import random

import numpy as np
import pyarrow as pa
import pytest

from ctcaudit.checks import repeats
from tests.commands.check.datasets import check, codes, write_csv


def random_ids(chance, count):
    stems = ["", "a", "é", "speaker-", "x" * 15, "y" * 300, "é" * 150]
    return [
        chance.choice(stems)
        + str(chance.randrange(40)) * chance.randrange(3)
        + chance.choice(stems)
        for _ in range(count)
    ]


def test_a_hash_depends_on_the_id_alone():
    chance, seen = random.Random(0), {}
    for _ in range(200):
        ids = random_ids(chance, chance.randint(1, 12))
        hashes = repeats.hash_keys(pa.array(["before", *ids]).slice(1))
        for text, value in zip(ids, hashes.tolist(), strict=True):
            assert seen.setdefault(text, value) == value
            assert (value == 0) == (text == "")


def test_ordinary_ids_do_not_collide():
    ids = pa.array([f"{n % 997}-{n // 997:06d}-{n % 13}" for n in range(200_000)])
    assert len(set(repeats.hash_keys(ids).tolist())) == len(ids)


@pytest.mark.parametrize("limit", [2**64 - 1, 1], ids=["real hash", "colliding hash"])
def test_duplicates_are_exact(limit, monkeypatch):
    hash_keys = repeats.hash_keys
    monkeypatch.setattr(repeats, "hash_keys", lambda ids: np.minimum(hash_keys(ids), limit))
    ids = [*random_ids(random.Random(1), 3000), None, None]
    blocks = [(start, pa.array(ids[start : start + 700])) for start in range(0, len(ids), 700)]
    finder = repeats.RepeatFinder()
    for _, keys in blocks:
        finder.add(keys)
    expected = [(n, ids.index(text)) for n, text in enumerate(ids) if text and ids.index(text) < n]
    assert list(zip(*finder.find(blocks), strict=True)) == expected


def test_the_finding_names_the_first_row(tmp_path):
    write_csv(tmp_path / "a.csv", "id,text,frames", *((name, "a", 1) for name in "xyx"))
    write_csv(tmp_path / "b.csv", "text,frames", ("a", 1))
    write_csv(tmp_path / "c.csv", "id,text,frames", ("y", "a", 1), ("3", "a", 1))
    report = check("a.csv", "b.csv", "c.csv", cwd=tmp_path)
    assert [(f["index"], f["first_index"], f["message"]) for f in report["findings"]] == [
        (2, 0, "has the same id as line 2"),
        (4, 1, "has the same id as a.csv:3"),
    ]


def test_paths_that_stand_in_for_ids_may_repeat(tmp_path):
    rows = [(name, "a.wav", "a", 1) for name in ("", "", "a.wav", "u", "u")]
    report = check(write_csv(tmp_path / "m.csv", "id,audio,text,frames", *rows))
    assert codes(report) == [(4, "duplicate-id")]
