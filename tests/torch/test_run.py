"""`ctcaudit run`, on real programs."""

import os
import signal
import socket
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support import ROOT, parse_report, run_cli
from tests.torch.pipelines import named

TRAINING = """
import os, sys, torch
from tests.torch.pipelines import Lines, Reader, loader_of

class Validation(Lines):
    pass

model, lines, sampler = Reader(losses=2), Lines(planted=(5, 17, 40)), None
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    sampler = torch.utils.data.DistributedSampler(lines)
for epoch in range(2):
    sampler and sampler.set_epoch(epoch)
    for batch in loader_of(lines, sampler=sampler, num_workers=1):
        model(**batch)["loss"].backward()
    with torch.no_grad():
        for batch in loader_of(Validation(12, [5], seed=1)):
            model(**batch)
print(*sys.argv[1:], flush=True)
if sampler:
    torch.distributed.destroy_process_group()
else:
    os.kill(os.getpid(), 9)
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and a shell")
EXPECTED = [("Lines", 5), ("Lines", 17), ("Lines", 40), ("Validation", 5)]

COUNTING_SIGNALS = """
import signal, sys, time
received = []
for number in signal.SIGINT, signal.SIGTERM:
    signal.signal(number, lambda *_: received.append(1))
print(flush=True)
while not received:
    time.sleep(0.01)
time.sleep(1)
sys.exit(40 + len(received))
"""


def start(folder, script, *arguments):
    (folder / "train.py").write_text(script)
    environment = {
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return subprocess.Popen(
        [sys.executable, "-m", "ctcaudit", "run", *arguments],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@posix_only
def test_a_program_that_is_killed_has_a_report_in_every_format(tmp_path):
    endings = "json", "sarif", "xml", "html", "csv", "jsonl", "txt"
    outputs = [word for ending in endings for word in ("-o", f"report.{ending}")]
    process = start(
        tmp_path, TRAINING, *outputs, "-o", "r.parquet", "--all", "train.py", "--help", "-o"
    )
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (137, "--help -o\n"), stderr
    assert "error[too-few-frames] Lines[17] (line-17) needs" in stderr
    assert "zero_infinity hid 8" in stderr
    assert named(parse_report((tmp_path / "report.json").read_text())) == EXPECTED
    for ending in endings:
        assert "line-17" in (tmp_path / f"report.{ending}").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_two_ranks_give_one_report(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    address = "--master-addr=127.0.0.1", f"--master-port={port}"
    process = start(tmp_path, TRAINING, "-o", "report.json", "--", *launcher, *address, "train.py")
    _, stderr = process.communicate()
    assert process.returncode == 1, stderr
    report = parse_report((tmp_path / "report.json").read_text())
    assert named(report) == EXPECTED
    assert (report["settings"]["processes"], report["summary"]["samples"]) == (2, 60)


@posix_only
@pytest.mark.parametrize(("send", "number"), [("killpg", signal.SIGINT), ("kill", signal.SIGTERM)])
def test_the_program_gets_a_signal_once_and_takes_its_time(tmp_path, send, number):
    process = start(tmp_path, COUNTING_SIGNALS, "train.py")
    process.stdout.readline()
    getattr(os, send)(process.pid, number)
    _, stderr = process.communicate()
    assert process.returncode == 41
    assert "no call of a CTC loss was seen" in stderr


def test_the_installations_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'ran'")
    process = start(
        tmp_path, "import sitecustomize; print(sitecustomize.MARK)", "--json", "train.py"
    )
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout, parse_report(stderr)["command"]) == (1, "ran\n", "run")


ONE_LOSS = """
import os, sys, time, torch
def loss(frames):
    scores = torch.zeros(frames, 1, 4).log_softmax(2)
    return torch.nn.functional.ctc_loss(scores, torch.tensor([[1, 3, 2, 2]]), [frames], [4])
"""


def findings(process):
    stderr = process.communicate()[1]
    return parse_report(stderr[stderr.index("{") :])["findings"]


def test_the_pth_file_reaches_a_python_with_another_path_and_the_vocabulary_spells(tmp_path):
    """The script reads the file as Python does at start, where ctcaudit is installed."""
    (tmp_path / "tokens.txt").write_text("a\nb\n|\n")
    start_up = f"import site; site.addsitedir({str(files('ctcaudit.monitor') / 'startup')!r})"
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r}); {start_up}{ONE_LOSS}loss(4)"
    command = "--", sys.executable, "-E", "train.py"
    [finding] = findings(start(tmp_path, script, "--json", "--vocab", "tokens.txt", *command))
    assert (finding["code"], finding["text"]) == ("too-few-frames", "a bb")


def test_the_report_is_rewritten_and_holds_no_argument(tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.commands.run.REWRITE_SECONDS", 0.2)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    waiting = """
assert loss(4) == torch.inf and "ctcaudit.torch.loss" in sys.modules
for _ in range(300):
    if os.path.exists("r.json") and "too-few-frames" in open("r.json").read():
        sys.exit(7)
    time.sleep(0.1)
"""
    (tmp_path / "train.py").write_text(ONE_LOSS + waiting)
    run_cli(
        "run", "--fast-loss", "-o", "r.json", "--", sys.executable, "train.py", "--token=secret.py"
    )
    text = (tmp_path / "r.json").read_text()
    assert parse_report(text)["summary"]["exit_code"] == 7
    assert "train.py" in text and "secret" not in text


@posix_only
def test_a_process_left_in_the_background_is_no_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.monitor.processes._GRACE_SECONDS", 0.2)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    forking = """
loss(9)
if not os.fork():
    while os.path.exists("train.py"):
        time.sleep(0.1)
"""
    (tmp_path / "train.py").write_text(ONE_LOSS + forking)
    try:
        run_cli("run", "-o", "r.json", "train.py")
    finally:
        (tmp_path / "train.py").unlink()  # which ends that process
    [finding] = parse_report((tmp_path / "r.json").read_text())["findings"]
    assert (finding["code"], "background" in finding["message"]) == ("not-checked", True)


@posix_only
def test_an_installed_tool_in_the_background_fails_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("ctcaudit.monitor.processes._GRACE_SECONDS", 0.2)
    (tools := tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(tools)]))
    monkeypatch.chdir(tmp_path)
    (tools / "board.py").write_text(
        "import os, time, torch; print(flush=True)\n"
        "while os.path.exists('train.py'): time.sleep(0.1)"
    )
    starting = """
import subprocess
subprocess.Popen([sys.executable, "-m", "board"], stdout=subprocess.PIPE).stdout.readline()
loss(9)
"""
    (tmp_path / "train.py").write_text(ONE_LOSS + starting)
    try:
        run_cli("run", "-o", "r.txt", "train.py")
    finally:
        (tmp_path / "train.py").unlink()  # which ends that process
    last = " ".join((tmp_path / "r.txt").read_text().split())
    assert "No errors" in last and "1 process that called no loss went on running" in last


def test_a_missing_program_is_refused(tmp_path):
    process = start(tmp_path, "", "trian.py")
    assert "there is no program 'trian.py'" in process.communicate()[1]
    assert process.returncode == 2


def test_a_file_is_no_place_for_dumps(tmp_path):
    (tmp_path / "notes").write_text("")
    process = start(tmp_path, "", "--dump-dir", "notes", "true")
    assert "--dump-dir 'notes' is a file" in process.communicate()[1]
    assert process.returncode == 2


def test_a_shell_script_that_is_not_executable_is_not_called_missing(tmp_path):
    (tmp_path / "train.sh").write_text("python train.py")
    assert "-- bash train.sh" in start(tmp_path, "", "train.sh").communicate()[1]
