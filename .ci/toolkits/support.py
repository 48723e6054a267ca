"""What the comparisons share. Import it as `toolkits.support`."""

import importlib
import sys
from typing import NamedTuple
from unittest import mock

from ctcaudit.options.groups import DatasetOptions
from ctcaudit.sources.manifest.dataset import open_dataset


class Row(NamedTuple):
    """One row, as ctcaudit has it. A dropped one has the setting that drops it, and no frames."""

    line: int | None
    id: str | None
    ids: list[int]
    frames: int | None
    dropped: str | None


def ours(dataset, **options):
    """A `Row` for each row of the dataset, under the options of `ctcaudit.check`."""
    rows = []
    for block in open_dataset(dataset, DatasetOptions(**options)).blocks():
        labels, places = block.read
        frames = iter(block.frames.tolist())
        for row, dropped in enumerate(block.dropped.tolist()):
            settings = (drop.setting for drop in block.drops if drop.rows[row])
            rows.append(
                Row(
                    places.of(row)[1],
                    None if places.names is None else places.names[row].as_py(),
                    labels.row_ids(row).tolist(),
                    None if dropped else next(frames),
                    next(settings, "unknown") if dropped else None,
                )
            )
    return rows


def random_texts(rng, alphabet, count, longest=30):
    """Texts of up to `longest` items of `alphabet`, with many repeats, from a `random.Random`."""
    return [
        "".join(rng.choice(alphabet) * rng.choice([1, 1, 1, 2]) for _ in range(length))
        for length in (rng.randint(1, longest) for _ in range(count))
    ]


def torchaudio_without_its_library():
    """torchaudio's Python parts. The compiled one on PyPI needs a CUDA build of torch."""
    extension = mock.Mock(_IS_TORCHAUDIO_EXT_AVAILABLE=False)
    extension.fail_if_no_align = lambda function: function
    sys.modules.setdefault("torchaudio._extension", extension)
    return importlib.import_module("torchaudio")
