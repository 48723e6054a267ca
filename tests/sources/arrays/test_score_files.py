import os

import numpy as np
import pytest

from ctcaudit.ctc.layouts import batch_major
from ctcaudit.errors import InputError
from ctcaudit.sources.arrays.files import ArrayFile, open_array
from ctcaudit.sources.arrays.score_files import ScoreArray, ScoreFolder

SHAPES = {"TNV": (4, 5, 3), "NTV": (5, 4, 3), "NVT": (5, 3, 4), "flat": (20, 3), "TV": (4, 3)}


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("layout", SHAPES)
def test_any_run_of_samples_is_what_numpy_loads(layout, order, save, tmp_path):
    array = np.random.default_rng(0).random(SHAPES[layout]).astype(">f4", order=order)
    with open(tmp_path / "x", "wb") as file:
        save(file, array)
    samples = 1 if layout == "TV" else 5
    scores = ScoreArray(open_array(ArrayFile(tmp_path / "x")), layout, samples)
    for stop in range(1, samples + 1):
        for start in range(stop):
            expected = batch_major(array, layout, samples)[start:stop]
            np.testing.assert_array_equal(scores.read(start, stop), expected, strict=True)


def test_a_truncated_file_in_a_folder_affects_only_its_sample(tmp_path):
    arrays = np.random.default_rng(0).random((4, 3, 2), np.float32)
    for n, array in enumerate(arrays):
        np.save(tmp_path / f"{n}.npy", array)
    os.truncate(tmp_path / "2.npy", 140)
    folder = ScoreFolder(tmp_path, list("0123"))
    assert "truncated" in folder.absent[2].message
    np.testing.assert_array_equal(folder.read(0, 4)[[0, 1, 3]], arrays[[0, 1, 3]])


def test_a_file_that_shrinks_after_it_was_opened_is_an_input_error(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((4, 5000, 3), np.float32))
    scores = ScoreArray(open_array(ArrayFile(tmp_path / "x.npy")), "NTV", 4)
    os.truncate(tmp_path / "x.npy", 200)
    with pytest.raises(InputError, match="truncated"):
        scores.read(2, 4)
