"""Every way to save one batch gives the same losses, or a message."""

import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from ctcaudit.sources.arrays import source
from tests.commands.loss.reading import codes, finding, losses, refusal, statuses
from tests.ctc.oracles import make_batch, torch_float64
from tests.support import SAMPLE_DATA, run_cli

SCORES = (np.random.default_rng(0).integers(-64, 64, (3, 7, 9)) / 16).astype(np.float32)
LABELS, FRAMES = [[1, 2, 2], [8], [4, 5]], [7, 4, 6]
LENGTHS = "--lengths", "7,4,6"


@pytest.fixture(scope="module")
def truth():
    return torch_float64(make_batch(SCORES, LABELS, FRAMES))


@pytest.fixture
def right(truth):
    return pytest.approx(truth[0], rel=1e-6)


LAYOUTS = {
    "NTV": lambda x: x,
    "TNV": lambda x: x.transpose(1, 0, 2),
    "NVT": lambda x: x.transpose(0, 2, 1),
    "flat": lambda x: x.transpose(1, 0, 2).reshape(21, 9),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_layouts_types_and_orders(loss, tmp_path, monkeypatch, truth, right, layout, dtype, order):
    monkeypatch.setattr(source, "PART_BYTES", 130)  # two parts, or three
    scores = LAYOUTS[layout](SCORES).astype(dtype, order=order)
    flags = ["--layout", layout] * (layout in ("NVT", "flat"))
    result = loss(scores, LABELS, *LENGTHS, *flags, "--grad", "g.npy", "--reduction", "sum")
    assert (losses(result), result.json["settings"]["layout"]) == (right, layout)
    gradient = np.load(tmp_path / "g.npy")
    assert gradient.dtype == (np.float64 if dtype == ">f8" else np.float32)
    np.testing.assert_allclose(gradient, LAYOUTS[layout](truth[1]), atol=2e-6)


def test_layouts_are_never_guessed(loss):
    assert "--layout TNV" in refusal(loss(SCORES[:, :3], LABELS))
    assert "does not fit" in refusal(loss(SCORES, LABELS, "--layout", "flat"))
    for scores, flags in [(SCORES[:2], []), (SCORES, ["--layout", "TNV"]), (SCORES[0, :6], [])]:
        result = loss(scores, LABELS, *flags)
        assert (result.code, codes(result), losses(result)) == (1, [(None, "length-mismatch")], [])
    assert "--layout flat" in finding(result, "length-mismatch")["hint"]
    assert statuses(loss(SCORES[:1, :1], [[1]])) == ["ok"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_whole_batch_in_one_npz(tmp_path, right, save):
    arrays = {"logits": SCORES, "targets": [1, 2, 2, 8, 4, 5], "other": SCORES[::-1]}
    save(tmp_path / "b.npz", **arrays, input_lengths=FRAMES, target_lengths=[3, 1, 2])
    rest = "b.npz", "--json"
    assert losses(run_cli("loss", "b.npz", *rest, cwd=tmp_path)) == right
    assert losses(run_cli("loss", "b.npz", *rest, "--lengths", "7,7,7", cwd=tmp_path)) != right
    assert losses(run_cli("loss", "b.npz:other", *rest, cwd=tmp_path)) != right
    assert "no 'logit'" in refusal(run_cli("loss", "b.npz:logit", *rest, cwd=tmp_path))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_safetensors(loss, tmp_path, right, dtype):
    tensors = {"logits": torch.tensor(SCORES).to(dtype), "lengths": torch.tensor(FRAMES)}
    safetensors.torch.save_file(tensors, tmp_path / "b.safetensors", {"format": "pt"})
    assert losses(loss("b.safetensors", LABELS)) == right
    assert losses(loss(SCORES, LABELS, "--lengths", "b.safetensors")) == right


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scores" / "sub").mkdir(parents=True)
    for id, scores, frames in zip(["a", "sub/b", "c.1"], SCORES, FRAMES, strict=True):
        np.save(tmp_path / "scores" / f"{id}.npy", scores[:frames])
    return tmp_path / "scores"


def test_a_folder_is_paired_by_id(loss, folder, tmp_path, truth):
    text = "c.1 4 5\n\na 1 2 2\nsub/b\t8\n"
    result = loss("scores", text, "--grad", "g.npy", "--reduction", "sum")
    assert losses(result) == pytest.approx(truth[0][[2, 0, 1]], rel=1e-6)
    assert [sample["id"] for sample in result.json["samples"]] == ["c.1", "a", "sub/b"]
    np.testing.assert_allclose(np.load(tmp_path / "g.npy"), truth[1][[2, 0, 1]], atol=2e-6)


def test_faults_in_a_folder_stay_with_their_samples(loss, folder, tmp_path):
    np.save(tmp_path / "outside.npy", SCORES[0])
    np.save(folder / "turned.npy", SCORES[0].T)
    (folder / "cut.npy").write_bytes((folder / "a.npy").read_bytes()[:-4])
    result = loss("scores", "a 1\n\n../outside 1\ncut 1\nturned 1\nc.1 1\n")
    assert codes(result) == [(1, "missing-media"), (2, "unreadable-media"), (3, "unreadable-media")]
    assert finding(result, "missing-media")["line"] == 3
    assert "1 file in scores with no label" in result.json["notes"][0]
    assert "name of its file" in refusal(loss("scores", "1 2 2\n"))


LABEL_FORMS = {
    "commas": ("1,2,2\n8\n4, 5", []),
    "CRLF and a BOM": (b"\xef\xbb\xbf1 2 2\r\n8\r\n4 5\r\n", []),
    "UTF-16": ("1\t2\t2\n8\n4\t5\n".encode("utf-16"), []),
    "a spreadsheet": ("1;2;2\n8;;\n4;5;\n", []),
    "quoted": ('"1 2 2"\n"8"\n"4","5"\n', []),
    "printed lists": ("[1, 2, 2]\n[8]\n[4 5]\n", []),
    "savetxt": ("1.000e+00 2.000e+00 2.0\n8.0 -1.0e+02 -1.0e+02\n4 5 -1\n", []),
    "one line": ("1 2 2 8 4 5\n", ["--label-lengths", "3,1,2"]),
    "one id a line": ("1\n2\n2\n8\n4\n5\n", ["--label-lengths", "3,1,2"]),
    "padded": (np.array([[1, 2, 2], [8, -100, -100], [4, 5, -1]], np.int8), []),
    "padded with 0": (np.array([[1, 2, 2], [8, 0, 0], [4, 5, 0]], ">u2"), ["--pad", "0"]),
    "lengths win": (
        np.array([[1, 2, 2], [8, 7, np.nan], [4, 5, 0.5]], order="F"),
        ["--label-lengths", "3,1,2", "--pad", "2"],
    ),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_label_forms(loss, right, form):
    labels, flags = LABEL_FORMS[form]
    assert losses(loss(SCORES, labels, *LENGTHS, *flags)) == right


@pytest.mark.parametrize("line", ["3,0 4,0", "1,,2", "1 two", "1_0", "٣", "0x1", "1;2,0", "nan"])
def test_a_line_that_is_not_plainly_ids_is_a_bad_row(loss, line):
    result = loss(SCORES, f"1 2\n{line}\n4\n")
    assert (codes(result), statuses(result)) == ([(1, "bad-row")], ["ok", "invalid", "ok"])


def test_padding_inside_a_label_is_not_dropped(loss):
    assert codes(loss(SCORES, "1 -100 2\n3\n-1 -1\n")) == [
        (0, "label-out-of-range"),
        (2, "empty-label"),
    ]


def test_label_lengths_that_do_not_fit(loss):
    too_long = loss(SCORES, LABELS, "--label-lengths", "3,2,-1")
    assert codes(too_long) == [(1, "length-mismatch"), (2, "length-mismatch")]
    for flags in (["--label-lengths", "3,1"], ["--lengths", "7,7,7,7"]):
        assert codes(loss(SCORES, LABELS, *flags)) == [(None, "length-mismatch")]
    spare_line = finding(loss(SCORES, "1\n\n2\n3\n"), "length-mismatch")
    assert "counting 1 empty" in spare_line["message"]


def test_blank_lines_past_the_last_sample_are_ignored(loss):
    assert codes(loss(SCORES, "1\n2\n3\n\n \n")) == []
    assert codes(loss(SCORES, "1\n2\n\n\n")) == [(2, "empty-label")]


def test_length_files(loss, tmp_path, right):
    np.save(tmp_path / "a.npy", np.float32(FRAMES)[:, None])
    (tmp_path / "b.txt").write_text("7\n4.0\n6\n\n")
    (tmp_path / "c.csv").write_text("7, 4, 6")
    for name in ("a.npy", "b.txt", "c.csv"):
        assert losses(loss(SCORES, LABELS, "--lengths", name)) == right
    (tmp_path / "d.txt").write_text("7,0\n4,0\n6,0\n")
    assert "d.txt:1: the line has 2 numbers" in refusal(loss(SCORES, LABELS, "--lengths", "d.txt"))
    assert "'0.5' is not a whole" in refusal(loss(SCORES, LABELS, "--lengths", "1,0.5,1"))
    assert "e.txt does not exist" in refusal(loss(SCORES, LABELS, "--lengths", "e.txt"))


@pytest.mark.parametrize("dtype", [np.float32, bool])
def test_the_padding_masks_of_optax(loss, tmp_path, right, dtype):
    labels = np.array([[1, 2, 2], [8, 0, 0], [4, 5, 0]])
    mask = (np.arange(7) >= np.c_[FRAMES]).astype(dtype)
    arrays = {"logits": SCORES, "labels": labels, "label_paddings": (labels == 0).astype(dtype)}
    np.savez(tmp_path / "b.npz", **arrays, logit_paddings=mask)
    assert losses(run_cli("loss", "b.npz", "b.npz", "--json", cwd=tmp_path)) == right
    assert losses(loss(SCORES, LABELS, "--lengths", "b.npz")) == right
    np.save(tmp_path / "logit_paddings.npy", mask)
    assert losses(loss(SCORES, LABELS, "--lengths", "logit_paddings.npy")) == right
    for wrong, words in (1 - mask, "sample 1 is not at its end"), (2 * mask, "not a mask"):
        np.save(tmp_path / "logit_paddings.npy", wrong)
        assert words in refusal(loss(SCORES, LABELS, "--lengths", "logit_paddings.npy"))


def test_transcripts(loss, tmp_path, right):
    vocabulary = dict(
        zip(["<pad>", "a", "b", "<unk>", "|", "c", "d", "e", "é"], range(9), strict=True)
    )
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    flags = *LENGTHS, "--vocab", "vocab.json"
    assert losses(loss(SCORES, "abb\né\n c\n", *flags)) == right
    assert (
        losses(loss(SCORES, "AB?B\né\n c\n", *flags, "--normalize", "lower", "--unknown", "drop"))
        == right
    )
    unknown = loss(SCORES, "ab\nxyx\nc\n", *flags)
    assert codes(unknown) == [(None, "unknown-token")] * 2 + [(1, "too-few-frames")]
    assert "--tokenizer ids" in refusal(loss(SCORES, LABELS, *flags))
    assert losses(loss(SCORES, LABELS, *flags, "--tokenizer", "ids")) == right
    assert "--vocab" in refusal(loss(SCORES, "abb\né\n c\n"))
    assert "--vocab" in refusal(loss(SCORES, "abb\né\n c\n", "--tokenizer", "chars"))


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def twice(path):
    with open(path, "wb") as file:
        np.save(file, SCORES)
        np.save(file, SCORES)


def as_npz(path, **arrays):
    with open(path, "wb") as file:
        np.savez(file, **arrays)


BAD_SCORES = {
    "truncated": lambda path: cut(path, 200),
    "damaged or truncated .npy header": lambda path: cut(path, 40),
    "is empty": lambda path: cut(path, 0),
    "does not exist": lambda path: path.unlink(),
    "holds pickled objects": lambda path: np.save(path, np.array([[1], [1, 2]], object)),
    "pickled objects, and loading": lambda path: torch.save(torch.zeros(2), path),
    "can run code": lambda path: path.write_bytes(b"\x80\x04cos\nsystem\n."),
    "is not a .npy": lambda path: path.write_text("1 2 3"),
    "Git LFS": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "bytes after its array": twice,
    "shape (3, 7, 9, 1)": lambda path: np.save(path, SCORES[..., None]),
    "shape ()": lambda path: np.save(path, np.float32(1)),
    "no classes": lambda path: np.save(path, SCORES[:, :, :0]),
    "int64 values": lambda path: np.save(path, SCORES.astype(np.int64)),
    "complex64 values": lambda path: np.save(path, SCORES.astype(np.complex64)),
    "damaged or truncated .npz": lambda path: (as_npz(path, a=SCORES), cut(path, 500)),
    "Name one, as in scores.npy:a": lambda path: as_npz(path, a=SCORES, b=SCORES),
    "not a regular file": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("words", BAD_SCORES)
def test_bad_score_files_get_their_cause_and_leave_no_output(loss, tmp_path, words):
    np.save(tmp_path / "scores.npy", SCORES)
    BAD_SCORES[words](tmp_path / "scores.npy")
    message = refusal(loss("scores.npy", LABELS, "--grad", "g.npy"))
    assert words in message
    assert "scores.npy" in message
    assert set(os.listdir(tmp_path)) <= {"scores.npy", "labels.txt"}


def test_bad_label_files(loss):
    assert "holds no labels" in refusal(loss(SCORES, ""))
    assert "not that of labels" in refusal(loss(SCORES, np.ones((3, 2, 2), int)))
    assert "has type <U1" in refusal(loss(SCORES, np.array([["a"], ["b"], ["c"]])))
    assert "has 9 classes" in refusal(loss(SCORES, LABELS, "--blank", "9")).replace("have", "has")


def test_the_gradient_never_replaces_an_input(loss, folder):
    assert "is an input" in refusal(loss(SCORES, LABELS, "--grad", "scores.npy"))
    assert "is an input" in refusal(loss("scores", "a 1\n", "--grad", "scores/a.npy"))


def test_a_full_disk_keeps_the_earlier_gradient(loss, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "g.npy").write_text("earlier")
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    assert "cannot write g.npy: No space" in refusal(loss(SCORES, LABELS, "--grad", "g.npy"))
    assert (tmp_path / "g.npy").read_text() == "earlier"
    assert sorted(os.listdir(tmp_path)) == ["g.npy", "labels.txt", "scores.npy"]


def test_scores_without_frames(loss, tmp_path):
    result = loss(SCORES[:, :0], [[], [1], []], "--grad", "g.npy")
    assert losses(result) == [0, None, 0]
    assert np.load(tmp_path / "g.npy").shape == (3, 0, 9)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the size of the heap")
def test_an_absurd_lattice_is_refused_under_a_cap_on_memory(tmp_path):
    np.save(tmp_path / "scores.npy", np.zeros((1_100_000, 3), np.float16))
    np.save(tmp_path / "labels.npy", np.resize(np.int8([1, 2]), 1_000_000))
    script = 'ulimit -d 1000000; exec "$0" -m ctcaudit loss scores.npy labels.npy --grad g.npy'
    command = ["sh", "-c", script, sys.executable]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread reserves memory
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=120)
    assert (done.returncode, b"past the limit of 1e+12" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", [["loss", "--rank"], ["explain", "--sample", "0"]])
def test_a_small_batch_needs_no_compiled_kernel(command):
    script = "import runpy, sys; sys.modules['numba'] = None; "
    script += "runpy.run_module('ctcaudit', run_name='__main__')"
    arguments = [sys.executable, "-c", script, *command, "logits.npy", "labels.txt", "--json"]
    done = subprocess.run(arguments, cwd=SAMPLE_DATA, capture_output=True, timeout=120)
    assert "error" not in json.loads(done.stdout)
