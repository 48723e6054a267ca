"""Find files that look like a toolkit's own format, but that its loader cannot read."""

import codecs
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.manifests import Manifest

_SAVE_AS_UTF8 = "Save the file as UTF-8 without a byte-order mark."


def _all_rows(rows: pa.Table) -> np.ndarray:
    return np.ones(rows.num_rows, bool)


@dataclass(frozen=True)
class LoadFailure:
    """A reason why a trainer cannot load some rows of a manifest.

    reason: completes "NeMo cannot load the rows that ...".
    select: returns a mask of those rows in a block.
    """

    setting: str
    reason: str
    hint: str
    select: Callable[[pa.Table], np.ndarray] = _all_rows


def encoding_failures(manifest: Manifest) -> Iterator[LoadFailure]:
    """Yield a `LoadFailure` if the manifest is not UTF-8, for a loader that reads only that."""
    if (encoding := manifest.encoding or "utf-8") not in ("utf-8", "ascii"):
        select = _all_rows if encoding.startswith(("utf-16", "utf-32")) else _non_ascii_rows
        yield LoadFailure("encoding", f"are in {encoding}, not UTF-8", _SAVE_AS_UTF8, select)


def text_failures(
    manifest: Manifest, *, json_lines: bool = False, reads_gzip: bool = False
) -> Iterator[LoadFailure]:
    """Yield a `LoadFailure` for each way in which a manifest is not plain UTF-8 lines.

    `json_lines` also requires an object on each line, and `reads_gzip` allows compression.
    """
    yield from encoding_failures(manifest)
    if manifest.name.endswith(".gz"):
        if not reads_gzip:
            yield LoadFailure("gzip", "are in a compressed file", "Unpack the file with gunzip.")
        return
    first = next(filter(None, map(bytes.strip, raw_lines(manifest))), b"{}")
    if first.startswith(codecs.BOM_UTF8):
        yield LoadFailure("encoding", "start with a byte-order mark", _SAVE_AS_UTF8, _first_line)
    if json_lines and not (first.endswith(b"}") and not first.startswith(b"[")):
        hint = "Write one JSON object on each line, with no brackets or commas around them."
        yield LoadFailure("JSON lines", "are not one JSON object on one line", hint)


def pair_failures(manifest: Manifest) -> Iterator[LoadFailure]:
    """Yield a `LoadFailure` if the transcripts beside images are not UTF-8 `.gt.txt` files."""
    if manifest.format == "text-pairs":
        hint = "Rename each transcript to the image's name with .gt.txt in place of its extension."
        yield LoadFailure(".gt.txt", "have no .gt.txt file beside the image", hint)
    elif manifest.format == "gt-pairs":
        yield from encoding_failures(manifest)


def raw_lines(manifest: Manifest) -> Iterator[bytes]:
    """Yield the undecoded lines of a manifest's file, or nothing if it has no such file."""
    if manifest.files and os.path.isfile(manifest.files[0]):
        with open(manifest.files[0], "rb") as file:
            yield from file


def _first_line(rows: pa.Table) -> np.ndarray:
    return pc.equal(rows["line"], 1).fill_null(False).to_numpy()


def _non_ascii_rows(rows: pa.Table) -> np.ndarray:
    mask = np.zeros(rows.num_rows, bool)
    for name in {"text", "id", "audio", "image"}.intersection(rows.column_names):
        mask |= ~pc.string_is_ascii(rows[name]).fill_null(True).to_numpy()
    return mask
