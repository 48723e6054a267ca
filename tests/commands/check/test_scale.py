"""What holds for large datasets: any cut into blocks, any number of threads, flat memory."""

import json
import random
import signal
import subprocess
import sys

import pytest

import ctcaudit
from ctcaudit.sources.threads import in_order
from tests.commands.check.datasets import write_csv, write_vocab
from tests.support import SAMPLE_DATA


def test_blocks_threads_and_spilling_do_not_change_the_report(tmp_path, monkeypatch):
    chance = random.Random(0)
    rows = [
        (
            f"u{chance.randrange(5000)}",
            "".join(chance.choices("aab?é́", k=chance.choice([0, 1, 8, 9, 10, 60]))),
            chance.choice(["0.2", "0.3", "0.01", "x"]),
        )
        for _ in range(3000)
    ]
    path = write_csv(tmp_path / "m.csv", "id,text,duration", *rows)
    vocab = write_vocab(tmp_path / "v.json", "<pad>", "<unk>", "a", "b")

    def document(workers):
        options = {"model": "wav2vec2", "vocab": vocab, "outliers": True, "workers": workers}
        report = ctcaudit.check(path, **options, max_findings=7, all=True)
        return report.to_dict(), len(list(report.store.blocks()))

    whole, blocks = document(1)
    assert (blocks, len(whole["summary"]["by_code"])) == (1, 7)
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 4000)
    monkeypatch.setattr("ctcaudit.report.spool.MEMORY_BYTES", 20_000)
    for workers in (1, 5):
        cut, blocks = document(workers)
        assert blocks > 10
        assert cut == whole


def test_only_a_few_blocks_are_started_ahead():
    started = []

    class Future(int):
        def result(self):
            return int(self), len(started)

    futures = (started.append(number) or Future(number) for number in range(50))
    results = list(in_order(futures, lambda: 3))
    assert [number for number, _ in results] == list(range(50))
    assert max(count - number for number, count in results) == 4


@pytest.mark.parametrize("arguments", [["manifest.csv"], ["lines.csv", "--model", "crnn"]])
def test_a_small_check_imports_nothing_heavy(arguments):
    program = (
        "import json, sys; from ctcaudit.cli.main import main; "
        "print(json.dumps([main(sys.argv[1:]), *sys.modules]))"
    )
    command = [sys.executable, "-c", program, "check", *arguments]
    output = subprocess.run(command, cwd=SAMPLE_DATA, capture_output=True, text=True).stdout
    code, *modules = json.loads(output.splitlines()[-1])
    assert code == 1
    heavy = {"numba", "cupy", "torch", "distributed", "av", "matplotlib", "jinja2"}
    assert heavy.isdisjoint(modules)


def test_ctrl_c_ends_a_run_that_is_reading_media(tmp_path):
    program = """if True:
        import sys, time
        from ctcaudit.cli.main import main
        from ctcaudit.media import measure

        def never_returns(*_):
            print("reading", flush=True)
            time.sleep(60)

        measure.MediaBytes = never_returns
        sys.exit(main())
    """
    command = [sys.executable, "-c", program, "check", SAMPLE_DATA / "manifest.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline() == b"reading\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=20) == 130
            assert b"Traceback" not in process.stderr.read()
        finally:
            process.kill()
