"""From files on disk to the frames that were recorded by running each model."""

import csv

import numpy as np
import pytest
from PIL import Image

from tests.commands.check.datasets import check, column, write_csv
from tests.media.clips import encode
from tests.support import ROOT


def recorded(table, preset):
    with open(ROOT / "tests" / "frame_rules" / table, newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.pop("preset") == preset]
    assert rows
    return [{name: int(value) for name, value in row.items()} for row in rows]


@pytest.mark.parametrize("preset", ["wav2vec2", "nemo-fastconformer", "zipformer"])
def test_audio(preset, tmp_path):
    rows = recorded("audio_frames.csv", preset)
    for number, row in enumerate(rows):
        content = encode(np.zeros(row["samples"], np.int16), ["WAV", "FLAC", "MP3"][number % 3])
        (tmp_path / str(number)).write_bytes(content)
    path = write_csv(tmp_path / "m.csv", "audio,text", *((n, "a") for n in range(len(rows))))
    assert column(check(path, "--model", preset), "frames") == [row["frames"] for row in rows]


@pytest.mark.parametrize("preset", ["crnn-keep-ratio", "pylaia", "kraken"])
def test_images(preset, tmp_path):
    rows = recorded("image_frames.csv", preset)
    for number, row in enumerate(rows):
        image = Image.new("L", (row["width"], row["height"]))
        image.save(tmp_path / str(number), ["PNG", "JPEG", "TIFF"][number % 3])
    path = write_csv(tmp_path / "m.csv", "image,text", *((n, "a") for n in range(len(rows))))
    assert column(check(path, "--model", preset), "frames") == [row["frames"] for row in rows]
