"""A cut with any one field spoiled gives rows or a bad row, and leaves its neighbour alone."""

import copy

import pytest

from tests.manifests.support import cut, jsonl, write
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
