"""Small datasets, and what `check` makes of them."""

import json

import numpy as np
import soundfile


def abc(length):
    """A label with no repeats, so it needs `length` frames."""
    return ("abcdefghij" * 99)[:length]


def clip(path, samples, rate=16000):
    soundfile.write(path, np.full(samples, 0.1), rate)
    return path.name


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def fits(report):
    """(frames needed, frames given) of each sample."""
    return [(row["min_frames"], row["frames"]) for row in report.to_arrow().to_pylist()]


def codes(report):
    return [finding.code for finding in report.findings]


def line(text, width=320, height=48):
    """A row of a table of text lines."""
    return {"text": text, "width": width, "height": height}


def drops(report):
    """The settings by which the trainer drops rows."""
    return {
        each.details["setting"] for each in report.findings if each.code == "dropped-by-trainer"
    }
