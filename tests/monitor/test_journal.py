import random
from collections import Counter

import numpy as np
import pytest

from ctcaudit.monitor import journal, record
from ctcaudit.monitor.events import DatasetName, Sightings, Totals
from ctcaudit.monitor.journal import Journal, read_journals

DATASET = DatasetName("Lines", 50)


def test_journals_keep_each_sample_at_its_worst_and_stay_small(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_LEAST_BYTES_REWRITTEN", 4000)
    monkeypatch.setattr(record, "_LEAST_PARTS_MERGED", 4)
    rng, ranks = random.Random(0), [Journal(tmp_path), Journal(tmp_path)]
    rows = [[rng.randrange(-1, 50), 5, 1, rng.randrange(4, 99)] for _ in range(4000)]
    for step, batch in enumerate(np.array(rows).reshape(-1, 4, 4)):
        ranks[step % 2].add(Totals(Counter(calls=1)))
        ranks[step % 2].add(Sightings(DATASET, batch))
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10_000
        with open(path, "ab") as file:  # as if the process was killed in the middle of an event
            file.write(path.read_bytes()[:20])

    merged, processes = read_journals(tmp_path)
    seen = merged.sightings()[DATASET]
    assert seen.tolist() == [min(row for row in rows if row[0] == n) for n in range(50)]
    assert (processes, merged.totals["calls"]) == (2, 1000)
    assert merged.totals["unnamed feasible"] == sum(n < 0 and t >= 6 for n, _, _, t in rows)


@pytest.mark.parametrize(("seeds", "datasets"), [((0, 0, 0), 1), ((0, 1, 0), 2), ((0, 1, 2), 3)])
def test_ranks_that_hold_shards_of_their_own_have_datasets_of_their_own(tmp_path, seeds, datasets):
    for rank, seed in enumerate(seeds):
        lengths = np.random.default_rng(seed).integers(5, 40, 50)
        lengths += np.random.default_rng(10 + rank).integers(0, 4, 50)  # sampled subwords
        Journal(tmp_path).add(Sightings(DATASET, [(n, x, 0, 99) for n, x in enumerate(lengths)]))
    seen = read_journals(tmp_path)[0].sightings()
    assert [(name.ordinal, len(seen[name])) for name in seen] == [
        (n + 1, 50) for n in range(datasets)
    ]
