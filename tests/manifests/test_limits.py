"""Input past a limit is refused with its cause, in a process that may not grow by 400 MB."""

import errno
import gzip
import io
import json
import subprocess
import sys
import tarfile

import pytest

from ctcaudit.errors import CtcAuditError, InputError
from ctcaudit.manifests.parsing import input_file
from ctcaudit.util import limits
from tests.manifests.support import open_one, page, page_line, read, write
from tests.support import ROOT

READER = """
import json, resource, sys
import pyarrow.json
from ctcaudit.errors import InputError
from ctcaudit.manifests import open_manifests

def outcome(path):
    try:
        (manifest,) = open_manifests([path])
        tables = (shard.read() for shard in manifest.shards())
        return str([table["problem"].drop_null()[:1].to_pylist() for table in tables])
    except InputError as error:
        return error.message

outcome(sys.argv[1])  # starts Arrow's threads, whose stacks are not the reader's memory
status = dict(line.split(":") for line in open("/proc/self/status"))
cap = int(status["VmData"].split()[0]) * 1024 + (400 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
print(json.dumps([outcome(path) for path in sys.argv[2:]]))
"""


def packed(start, filler, mebibytes):
    """Members of a gzip file follow one another, so a huge one is quick to make."""
    return gzip.compress(start) + gzip.compress(filler * (limits.MIB // len(filler))) * mebibytes


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.USTAR_FORMAT)


GOOD = b'{"text": "a"}\n'
DEEP = b"[" * 200_000 + b"]" * 200_000
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
CASES = {
    "endless-row.csv": (
        packed(b"text,frames\na,1\n", b"a", 2000),
        ":3: a row is longer than 16 MiB",
    ),
    "endless-entry.json": (packed(b'[{"text": "', b"a", 2000), "more than 500 times"),
    "bomb.csv": (packed(b"text,x\n", b"a," + b"b" * 1021 + b"\n", 2000), "more than 500 times"),
    "blank-bomb.csv": (packed(b"", b"\n", 2000), "more than 500 times"),
    "wide.csv": (b"text" + b",x" * 20_000 + b"\n", "more than 10,000 columns"),
    "deep.jsonl": (GOOD + b'{"text": ' + DEEP + b"}\n", "nested more than 200 levels"),
    # Some versions of Arrow pass over this field and others refuse it. None may crash.
    "deep-unused.jsonl": (GOOD + b'{"text": "a", "x": ' + DEEP + b"}\n", ""),
    "deep.json": (b'[{"text": ' + DEEP + b"}]", "nested more than 200 levels"),
    "digits.jsonl": (GOOD + b'{"text": ' + b"9" * 10**6 + b"}\n", "thousands of digits"),
    "deep.xml": (page("<a>" * 100_000), "nested more than 200 levels"),
    "entities.xml": (
        page(page_line("a", "&e12;")).replace(
            "?>", f'?><!DOCTYPE PcGts [<!ENTITY e0 "a">{LAUGHS}]>'
        ),
        "entities",
    ),
    "huge-text.tar": (tar_header("a.txt", 8 * 10**9) + bytes(2048), "larger than 16 MiB"),
    "huge-clip.tar": (
        tar_header("a.txt", 0) + tar_header("a.wav", 8 * 10**9) + bytes(2048),
        "damaged or cut",
    ),
    "huge-name.tar": (
        packed(tar_header("a", 2 * 10**9, tarfile.XHDTYPE), b"\0", 2000),
        "larger than 16 MiB",
    ),
    "quotes.csv": (b"text,x\n" + b'x","y\n' * 5000, "quote"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is set through /proc")
def test_refusals_under_a_cap_on_memory(tmp_path):
    paths = [write(tmp_path / name, content) for name, (content, _) in CASES.items()]
    command = [sys.executable, "-c", READER, write(tmp_path / "warm.jsonl", GOOD), *paths]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-2000:]
    outcomes = dict(zip(CASES, json.loads(result.stdout), strict=True))
    assert {name: text[:200] for name, text in outcomes.items() if CASES[name][1] not in text} == {}


def test_the_docs_state_each_limit_of_a_manifest():
    manual = (ROOT / "docs" / "reference" / "limits.md").read_text()
    sizes = ("ROW", "XML", "WHOLE_FILE", "EMBEDDED_MEDIA")
    stated = [limits.size_in_words(getattr(limits, f"MAX_{name}_BYTES")) for name in sizes]
    stated += [f"{limits.MAX_JSON_DEPTH} levels", f"{limits.MAX_UNPACKED_RATIO} times"]
    assert [figure for figure in stated if figure not in manual] == []


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("piece", [1, 7, 64, 100])
def test_the_limit_of_a_row_is_exact(tmp_path, monkeypatch, end, piece):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 100)
    monkeypatch.setattr(input_file, "CHUNK_BYTES", piece)
    path = write(tmp_path / "m.csv", end.join(["text", "a", "b" * 100, "c" * 100, "d"]))
    assert read(path, "line", "text") == [(2, "a"), (3, "b" * 100), (4, "c" * 100), (5, "d")]
    with pytest.raises(InputError, match=r"m\.csv:3: a row is longer"):
        read(write(path, end.join(["text", "a", "b" * 101, "c"])), "text")


@pytest.mark.parametrize("content", ["text\n{}\nb\n", '{{"text": "{}"}}\n', '[{{"text": "{}"}}]'])
def test_a_row_of_17_mebibytes_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="longer than 16 MiB"):
        read(write(tmp_path / "m.json", content.format("a" * 17 * limits.MIB)), "text")


def test_a_full_temporary_folder_is_not_blamed_on_the_input(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"text\na\n")))
    monkeypatch.setattr("tempfile.NamedTemporaryFile", full)
    with pytest.raises(CtcAuditError, match=r"No space left(.|\n)*Set TMPDIR"):
        open_one("-")
