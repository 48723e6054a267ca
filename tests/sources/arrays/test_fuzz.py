"""Damaged files give an InputError or an array, never another exception."""

import io
import random

import numpy as np
import pytest
import safetensors.numpy

from ctcaudit.errors import InputError
from ctcaudit.sources.arrays.files import ArrayFile, open_array
from ctcaudit.sources.arrays.id_text import parse_numbers

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def saved(save):
    file = io.BytesIO()
    save(file, ARRAY)
    return file.getvalue()


FILES = {
    "npy": saved(np.save),
    "npz": saved(np.savez),
    "compressed npz": saved(np.savez_compressed),
    "safetensors": safetensors.numpy.save({"logits": ARRAY}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FILES)
def test_damaged_arrays(tmp_path, kind, rounds=600):
    rng, path, refused = random.Random(kind), tmp_path / "array", 0
    for _ in range(rounds):
        data = bytearray(FILES[kind])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice(
                [b"", rng.randbytes(1), b"-", b"99999999999", b"0", b"[", b'"', b"1e99", b"\xff"]
            )
        path.write_bytes(data)
        try:
            array = open_array(ArrayFile(path)).read()
        except InputError as error:
            refused += 1
            assert str(path) in error.message
        else:
            assert "npz" not in kind or (array == ARRAY).all()  # it has a checksum
    assert refused > rounds / 3


def test_lines_of_numbers_are_read_as_written_or_refused():
    rng = random.Random(0)
    for _ in range(3000):
        ids = [rng.randrange(-100, 5000) for _ in range(rng.randrange(6))]
        form = rng.choice(["{}", "{:.1f}", "{:.18e}", '"{}"'])
        line = rng.choice([" ", ",", ", ", "\t", ";", "  "]).join(map(form.format, ids))
        assert parse_numbers(rng.choice(["{}", "[{}]", " {} "]).format(line)) == ids
        junk = "".join(rng.choices('0123456789 ,;.e-"[]x', k=rng.randrange(12)))
        try:
            assert "x" not in junk or not parse_numbers(junk)
        except ValueError as error:
            assert "whole number" in str(error) or "missing" in str(error)
