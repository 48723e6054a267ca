"""What shows only in a real process: pipes, signals, terminals and full disks."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import run_cli

pty = pytest.importorskip("pty", reason="needs a POSIX system")
resource = pytest.importorskip("resource", reason="needs a POSIX system")

CTCAUDIT = [sys.executable, "-m", "ctcaudit"]
EARLIER = "ctcaudit check\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "good.csv").write_text("text,frames\n" + "hello,6\n" * 3000)
    (tmp_path / "bad.csv").write_text("text,frames\n" + "谢谢,2\n" * 3000, "utf-8")
    return tmp_path


def patched(setup, *args):
    """A command line that runs some code and then ctcaudit."""
    script = f"{setup}\nfrom ctcaudit.cli.main import main\nraise SystemExit(main())"
    return [sys.executable, "-c", script, *args]


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["check", "good.csv"], 0),
        (["check", "bad.csv", "--format", "jsonl"], 1),
        (["check", "good.csv", "--format", "parquet"], 0),
        (["--help"], 0),
    ],
)
def test_a_closed_pipe_is_silent_and_keeps_the_verdict(args, code):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*CTCAUDIT, *args], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


def test_a_narrow_encoding_spells_characters_out():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*CTCAUDIT, "check", "bad.csv"], capture_output=True, env=environment)
    assert done.returncode == 1
    assert b"\\u8c22\\u8c22" in done.stdout


@pytest.mark.parametrize("large", ["r.csv", "r.parquet"])
def test_a_full_disk_leaves_all_earlier_reports_whole(large, folder):
    (folder / "out").mkdir()
    for name in ("r.json", large):
        (folder / "out" / name).write_text(EARLIER)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    command = patched(limit, "check", "good.csv", "-o", "out/r.json", "-o", f"out/{large}")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: cannot write out/{large}: File too large")
    assert len(done.stderr.splitlines()) == 2
    assert [path.read_text() for path in (folder / "out").iterdir()] == [EARLIER] * 2


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_stdout_is_exit_2(unbuffered, folder, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    with open(folder / "r.json", "wb") as file:
        command = patched(limit, "check", "good.csv", "--json")
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"error: cannot write to stdout: File too large\n")


STUCK_WRITER = """
import hashlib, signal, time
from concurrent.futures import ThreadPoolExecutor
from ctcaudit.report.writers import json_report
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and one under nohup with this
def native():
    print("busy", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)
def waiting():
    with ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 600)
        print("busy", flush=True)
        time.sleep(600)
json_report.write = lambda report, view, stream: (stream.write(b"half"), {}())
"""


@pytest.mark.parametrize(
    ("work", "number", "code"),
    [
        ("native", signal.SIGINT, 130),
        ("waiting", signal.SIGINT, 130),
        ("waiting", signal.SIGTERM, 143),
        ("waiting", signal.SIGHUP, 129),
    ],
)
def test_a_signal_ends_stuck_work_and_leaves_no_partial_file(work, number, code, folder):
    (folder / "out").mkdir()
    (folder / "out" / "r.json").write_text(EARLIER)
    command = patched(STUCK_WRITER.format(work), "check", "good.csv", "-o", "out/r.json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"busy\n"
            assert len(list((folder / "out").iterdir())) == 2
            process.send_signal(number)
            assert (process.wait(20), process.stderr.read()) == (code, b"")
        finally:
            process.kill()
    assert [path.read_text() for path in (folder / "out").iterdir()] == [EARLIER]


def on_a_terminal(command):
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    return output.decode()


def test_the_bar_shows_only_on_a_terminal_and_only_for_long_work():
    def after(seconds):
        setup = f"from ctcaudit.cli import progress; progress.DELAY_SECONDS = {seconds}"
        return patched(setup, "check", "bad.csv")

    bar, _, report = on_a_terminal(after(0)).rpartition("\x1b[2K")
    assert "%" in bar
    assert "\x1b[1;31merror[too-few-frames]" in report
    assert "\x1b[2K" not in on_a_terminal(after(600))
    piped = subprocess.run(after(0), capture_output=True)
    assert piped.stderr == b""
    assert b"\x1b" not in piped.stdout


def test_the_shell_completes_commands_and_flags():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        environment = os.environ | words | {"_CTCAUDIT_COMPLETE": "complete_bash"}
        return subprocess.run(CTCAUDIT, capture_output=True, text=True, env=environment).stdout

    assert completions("ctcaudit ch").split() == ["check"]
    assert completions("ctcaudit check --write-c").split() == ["--write-clean"]


@pytest.mark.parametrize("flag", ["--model", "--normalize", "--tokenizer"])
def test_a_function_that_exits_does_not_pass_the_audit(tmp_path, monkeypatch, flag):
    (tmp_path / "leaving.py").write_text("import sys\ndef at_once(value): sys.exit(0)")
    (tmp_path / "m.csv").write_text("text,duration,frames\nhello,1.5,9\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = run_cli("check", tmp_path / "m.csv", flag, "leaving:at_once")
    assert result.code != 0
    assert "SystemExit" in result.stdout + result.stderr
