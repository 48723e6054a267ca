import random
from collections import Counter

import pytest

from ctcaudit.monitor import journal, run_tally
from ctcaudit.monitor.journal import Journal, read_journals
from ctcaudit.monitor.loss_call import DatasetName
from ctcaudit.monitor.reporting import training_report
from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.gates import Gates

DATASET = DatasetName("Lines", 50)


def test_journals_keep_each_sample_at_its_worst_and_stay_small(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_LEAST_BYTES_REWRITTEN", 4000)
    monkeypatch.setattr(run_tally, "_LEAST_PARTS_MERGED", 4)
    rng, ranks = random.Random(0), [(Journal(str(tmp_path / "1")), RunTally()) for _ in range(2)]
    rows = [[rng.randrange(50), 5, 1, rng.randrange(4, 99), 0] for _ in range(4000)]
    for step in range(1000):
        update = RunTally(Counter(calls=1), rows={DATASET: [rows[4 * step : 4 * step + 4]]})
        file, total = ranks[step % 2]
        total.add(update)
        file.write(update, total)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10_000
        with open(path, "ab") as file:  # as if the process was killed in the middle of an entry
            file.write(path.read_bytes()[:20])

    merged, processes = read_journals(tmp_path)
    assert merged.samples(DATASET).tolist() == [
        min(r for r in rows if r[0] == n) for n in range(50)
    ]
    assert (processes, merged.counts["calls"]) == (2, 1000)


@pytest.mark.parametrize(("shards", "datasets"), [((0, 0, 0), 1), ((0, 1, 0), 2), ((0, 1, 2), 3)])
def test_ranks_share_a_dataset_only_if_its_labels_are_the_same(shards, datasets):
    run = RunTally(Counter(calls=1))
    for rank, shard in enumerate(shards):
        rows = [(n, 5, 0, 99, hash((shard, n))) for n in range(50)]
        run.add(RunTally(rows={DATASET._replace(instance=str(rank)): [rows]}))
    report = training_report(run, "run", Gates(GateOptions()))
    assert (len(set(report.settings["datasets"])), report.summary["samples"]) == (
        datasets,
        50 * datasets,
    )


def test_a_journal_that_cannot_be_written_is_no_pass_until_it_can(tmp_path, monkeypatch):
    def codes():
        report = training_report(read_journals(tmp_path)[0], "run", Gates(GateOptions()))
        return [each.code for each in report.findings], report.summary["calls"]

    file = Journal(str(tmp_path / "1"))
    with monkeypatch.context() as full_disk:
        full_disk.setattr(journal.os, "replace", lambda *_: open(tmp_path / "no" / "room"))  # noqa: SIM115
        file.write(RunTally(Counter(calls=1)), RunTally(Counter(calls=1)))
    assert codes() == (["not-checked"], 0)
    file.write(RunTally(Counter(calls=1)), RunTally(Counter(calls=2)))
    assert codes() == ([], 2)
