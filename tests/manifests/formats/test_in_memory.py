"""Any iterable of dicts as a dataset."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

from ctcaudit import InputError, check
from tests.toolkits.support import clip, codes, fits

ROWS = [{"text": "aa", "frames": np.int64(2), "speaker": object()}, {"text": "b", "frames": 5}]


class Lines(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return ROWS[index % 2]  # like many, it never raises IndexError


def streamed():
    return datasets.Dataset.from_dict({"text": ["aa", "b"], "frames": [2, 5]}).to_iterable_dataset()


@pytest.mark.parametrize("make", [lambda: ROWS, lambda: iter(ROWS), Lines, streamed])
def test_kinds_of_iterable(make):
    assert fits(check(make())) == [(3, 2), (1, 5)]


def test_kinds_of_audio(tmp_path):
    path = tmp_path / clip(tmp_path / "a.wav", 16000)
    for audio in (
        path,
        path.read_bytes(),
        {"bytes": path.read_bytes(), "path": "gone.wav"},
        {"bytes": None, "path": str(path)},
        {"array": np.zeros(8000), "sampling_rate": 8000, "path": "gone.wav"},
        torch.zeros(1, 16000),
    ):
        report = check([{"audio": audio, "text": "ab"}], model="wav2vec2")
        assert (fits(report), codes(report)) == ([(2, 49)], [])


@pytest.mark.parametrize("image", [Image.new("L", (80, 32)), np.zeros((32, 80))])
def test_kinds_of_image(image):
    assert fits(check([{"image": image, "label": "ab"}], stride=4)) == [(2, 20)]


def test_a_bad_row_costs_only_itself():
    report = check([ROWS[1], None, {"text": 5, "frames": 5}, ROWS[1]])
    assert [(f.index, f.code) for f in report.findings] == [(1, "bad-row"), (2, "bad-row")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (iter([]), "only once"),
        ([("a.wav", "ab")], "first row of this list is a tuple"),
        ([{"image": np.zeros((3, 32, 80)), "text": "a"}], r"shape \(3, 32, 80\)"),
    ],
)
def test_what_cannot_be_read(data, message):
    with pytest.raises(InputError, match=message):
        check(data, stride=4)
