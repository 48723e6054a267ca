"""Reports with suspect labels and their media, and ways to look at their pages."""

import csv
import io

import numpy as np
import pyarrow as pa
import soundfile
from PIL import Image

from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows, Media
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Selection, Tally

FILE = "a/rather/long/path/to/the/train.csv"


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def downloaded(page, path):
    """Press w, save the file as `path`, and return its rows."""
    with page.expect_download() as download:
        page.keyboard.press("w")
    download.value.save_as(path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def visible_ids(page):
    return page.locator("article:visible bdi").all_text_contents()


def noise(seconds, rate=16000):
    file = io.BytesIO()
    wave = np.random.default_rng(0).uniform(-0.5, 0.5, int(seconds * rate))
    soundfile.write(file, wave, rate, format="WAV")
    return file.getvalue()


def line_image(width, height):
    file = io.BytesIO()
    Image.new("L", (width, height), 200).save(file, "PNG")
    return Media("image", file.getvalue())


def span(label, decoded, **place):
    return {
        "label": label,
        "decoded": decoded,
        "start_frame": 3,
        "end_frame": 9,
        "cost": 31.0,
        **place,
    }


def suspects(*rows, also=(), errors=0, cer=0.1):
    """A score report of (id, label, decoded, media, spans) rows. Those in `also` get two codes.

    The first `errors` rows have too few frames instead.
    """
    count = len(rows)
    table = pa.table(
        {
            "id": [row[0] for row in rows],
            "line": np.arange(count) + 123456,
            "label_length": [len(row[1]) for row in rows],
            "repeats": [0] * count,
            "frames": [3 * len(row[1]) for row in rows],
            "feasible": [True] * count,
            "loss": [50.0] * count,
            "status": ["ok"] * count,
            "misfit": np.linspace(3, 1, count),
            "decoded": [row[2] for row in rows],
        }
    )

    def describe(row):
        _, label, decoded, media, spans = rows[row]
        details = {"decoded": decoded, "spans": spans, "cer": cer}
        return Finding(
            "suspect-label", "fits badly", details=details, excerpt=Excerpt(label), media=media
        )

    flags = [
        FlaggedRows("suspect-label", np.arange(errors, count), describe),
        FlaggedRows(
            "too-few-frames",
            np.arange(errors),
            lambda row: Finding("too-few-frames", "is short", media=rows[row][3]),
        ),
        FlaggedRows(
            "duplicate-id", np.array(also, int), lambda row: Finding("duplicate-id", "is a copy")
        ),
    ]
    tally = Tally(Selection())
    transcripts = pa.array([row[1] for row in rows])
    tally.add_block(SampleBlock(table, FILE, transcripts=transcripts), flags)
    return tally.report("score", {}, [])
