import os
import signal
import socket
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.options.groups import DatasetOptions
from ctcaudit.sources import cluster
from ctcaudit.sources.manifest.dataset import open_dataset
from tests.commands.check.datasets import check, refusal, write_csv, write_vocab
from tests.media.clips import encode, write_wav
from tests.media.clips import signal as noise

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def workers():
    with cluster.local_cluster(distributed, 2) as started:
        yield started


@pytest.fixture
def manifests(tmp_path, monkeypatch):
    """Lengths in many shards, files to read in several tasks, and embedded audio."""
    monkeypatch.setattr("ctcaudit.manifests.parsing.input_file.CHUNK_BYTES", 2000)
    monkeypatch.setattr(cluster, "FILES_PER_TASK", 16)
    stated = [(f"u{n % 900}", "hello?"[: n % 7] * 3, 400 + 7 * n) for n in range(1000)]
    write_csv(tmp_path / "stated.csv", "id,text,num_samples", *stated)
    files = [(f"u{n * 30}", f"{n}.wav", "hello") for n in range(50)]
    for number in range(49):
        write_wav(tmp_path / f"{number}.wav", 300 + 90 * number)
    write_csv(tmp_path / "files.csv", "id,audio,text", *files)
    audio = [{"bytes": encode(noise(count)), "path": None} for count in (400, 9000)]
    pq.write_table(pa.table({"audio": audio, "text": ["hello"] * 2}), tmp_path / "embedded.parquet")
    return ["stated.csv", "files.csv", "embedded.parquet"]


def test_the_report_equals_that_of_one_machine(workers, manifests, tmp_path):
    vocab = write_vocab(tmp_path / "v.json", "<pad>", "<unk>", *"helo")
    flags = ["--model", "wav2vec2", "--vocab", vocab, "--outliers", "--max-findings", 20]
    alone = check(*manifests, *flags, cwd=tmp_path)
    assert alone["summary"]["by_code"]["duplicate-id"] == 100 + 30
    assert (
        check(*manifests, *flags, "--scheduler", workers.scheduler_address, cwd=tmp_path) == alone
    )


def test_findings_keep_their_embedded_media(workers, manifests, tmp_path):
    options = {"model": "wav2vec2", "scheduler": workers.scheduler_address}
    [finding] = ctcaudit.check(tmp_path / "embedded.parquet", **options).findings
    assert finding.media.source == encode(noise(400))


def test_a_local_cluster_listens_on_loopback_only(workers):
    psutil = pytest.importorskip("psutil")
    processes = [psutil.Process(), *(psutil.Process(n.pid) for n in workers.workers.values())]
    connections = [each for process in processes for each in process.net_connections()]
    assert {each.laddr.ip for each in connections if each.status == "LISTEN"} == {"127.0.0.1"}


def test_an_error_on_a_worker_reaches_the_user(workers, manifests, tmp_path):
    here = os.getpid()

    def model(samples):
        return samples // 320 if os.getpid() == here else "many"

    options = {"model": model, "scheduler": workers.scheduler_address}
    with pytest.raises(InputError, match="returned 'many'"):
        ctcaudit.check(tmp_path / "stated.csv", **options)


def test_workers_that_cannot_see_the_media_stop_the_run(workers, manifests, tmp_path):

    dataset = open_dataset(tmp_path / "files.csv", DatasetOptions(model="wav2vec2"))
    dataset.scheduler = workers.scheduler_address
    (tmp_path / "0.wav").unlink()
    with pytest.raises(InputError, match="a worker cannot see"):
        list(dataset.blocks())


def test_a_worker_killed_mid_run_loses_and_doubles_nothing(workers, manifests, tmp_path):
    here, marker = os.getpid(), tmp_path / "killed"

    def model(samples):
        if samples == 400 + 7 * 500 and os.getpid() != here and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return samples // 320

    def document(scheduler):
        options = {"model": model, "scheduler": scheduler}
        paths = [tmp_path / name for name in manifests]
        return ctcaudit.check(paths, **options, max_findings=0, all=True).to_dict()

    assert document(workers.scheduler_address) == document(None)
    assert marker.exists()


def test_scheduler_local(manifests, tmp_path, capfd):
    flags = ["files.csv", "--model", "wav2vec2", "--workers", 1]
    (tmp_path / "noisy.py").write_text(
        "def clean(text):\n    print('x', flush=True)\n    return text"
    )
    (tmp_path / "d.csv").write_text("id,decision,label,correction\nu600,correct,hello,h\n")
    flags += "--normalize", "noisy:clean", "--decisions", "d.csv"
    report = check(*flags, "--scheduler", "local", cwd=tmp_path)
    printed = capfd.readouterr()
    assert (printed.out, set(printed.err.split())) == ("", {"x"})
    assert report == check(*flags, cwd=tmp_path)
    assert report["samples"][20]["label_length"] == 1


def test_a_scheduler_that_does_not_answer(manifests, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        text = refusal(tmp_path / "files.csv", "--frames", 9, "--scheduler", address)
    assert f"cannot reach a Dask scheduler at {address}" in text


def test_without_dask_the_extra_is_named(manifests, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "[cluster]" in refusal(tmp_path / "files.csv", "--frames", 9, "--scheduler", "local")
