"""Reports with suspect labels and their media, and ways to look at their pages."""

import io

import numpy as np
import pyarrow as pa
import soundfile
from PIL import Image

from ctcaudit.report.findings import Excerpt, Finding, FlaggedRows, Media
from ctcaudit.report.samples import SampleBlock
from ctcaudit.report.tally import Selection, Tally


def visible_ids(page):
    return page.locator("#findings tr:visible bdi").all_text_contents()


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


def suspects(*rows, also=()):
    """A score report of (id, label, decoded, media, spans) rows. Those in `also` get two codes."""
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
        details = {"decoded": decoded, "spans": spans}
        return Finding(
            "suspect-label", "fits badly", details=details, excerpt=Excerpt(label), media=media
        )

    flags = [
        FlaggedRows("suspect-label", np.arange(count), describe),
        FlaggedRows(
            "duplicate-id", np.array(also, int), lambda row: Finding("duplicate-id", "is a copy")
        ),
    ]
    tally = Tally(Selection())
    tally.add_block(SampleBlock(table, "a/rather/long/path/to/the/train.csv"), flags)
    return tally.report("score", {}, [])
