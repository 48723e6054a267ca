import numpy as np
import pytest

from ctcaudit.ctc.layouts import batch_major
from ctcaudit.sources.arrays.files import ArrayFile, open_array
from ctcaudit.sources.arrays.score_files import ScoreArray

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
