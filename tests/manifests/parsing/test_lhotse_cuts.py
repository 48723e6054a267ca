"""A cut with any one field spoiled gives rows or a bad row, and leaves its neighbour alone."""

import copy
import random

import pytest

from ctcaudit.manifests.formats import lhotse
from ctcaudit.manifests.parsing import input_file
from tests.manifests.support import cut, jsonl, open_one, rows_of, write
from tests.support import run_cli

WRONG = [None, "x", "\ud800", -1, 0, 1e999, 10**30, True, [], [[]], {}]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def spoiled(record):
    for *path, last in list(places(record))[1:]:
        for wrong in WRONG:
            inner = changed = copy.deepcopy(record)
            for key in path:
                inner = inner[key]
            inner[last] = wrong
            yield changed


@pytest.mark.parametrize("model", ["zipformer", "wav2vec2"])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_spoiled_field_spoils_at_most_its_own_cut(tmp_path, model, mixed):
    features = {"duration": 9, "num_frames": 900, "frame_shift": 0.01, "sampling_rate": 8000}
    record = cut("a", "ab", channel=0, features=features)
    record["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
    if mixed:
        record = {"id": "m", "type": "MixedCut", "tracks": [{"cut": record, "offset": 0.5}] * 2}
    path = write(tmp_path / "cuts.jsonl", jsonl(*spoiled(record), cut("last", "ab")))
    result = run_cli("check", path, "--model", model, "--media", "header", "--all", "--json")
    assert result.code == 1, result.stderr
    assert result.json["summary"]["by_code"]["bad-row"] > 50
    last = result.json["samples"][-1]
    assert (last["id"], last["frames"]) == ("last", {"zipformer": 23, "wav2vec2": 74}[model])


def usual_cut(rng, stored):
    duration = rng.choice([2, 1.005, round(rng.uniform(1, 9), 5)])
    start, length = rng.choice([(0, duration), (0.125, 0.7), (0.001, duration)])
    part = {"start": start, "duration": length, "text": rng.choice(["", "é b"])}
    record = cut("a", "", start=rng.choice([0, 3.3]), duration=duration, supervisions=[part])
    names = rng.choices(["Speed", "Tempo", "Resample"], k=rng.randrange(3))
    record["recording"]["transforms"] = [{"name": n, "kwargs": {"factor": 1.1}} for n in names]
    features = {"duration": rng.choice([duration, 20]), "num_frames": 77, "sampling_rate": 22050}
    return record | ({"features": features | {"frame_shift": 0.0125}} if stored else {})


@pytest.mark.parametrize("supervisions", [False, True])
@pytest.mark.parametrize("stored", [False, True])
def test_columns_and_single_cuts_give_the_same_rows(tmp_path, monkeypatch, supervisions, stored):
    rng = random.Random(0)
    cuts = [usual_cut(rng, stored) for _ in range(200)]
    manifest = open_one(write(tmp_path / "cuts.jsonl", jsonl(*cuts)), supervisions=supervisions)
    with monkeypatch.context() as patch:
        patch.delattr(lhotse, "rows_to_table")
        fast = rows_of(manifest)
    cuts[0]["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 0.9}}]
    odd = write(tmp_path / "odd.jsonl", jsonl(cuts[1], *spoiled(cuts[0])))
    odd = open_one(odd, supervisions=supervisions)
    with monkeypatch.context() as patch:
        patch.setattr(input_file, "CHUNK_BYTES", 300)  # a chunk for each cut
        mixed = rows_of(odd)
    monkeypatch.setattr(lhotse, "read_usual_cuts", lambda *_: None)
    assert fast == rows_of(manifest)
    assert mixed == rows_of(odd)
