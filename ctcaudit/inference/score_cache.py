"""Cache the result for each scored sample, so that an interrupted or repeated run resumes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ctcaudit.ctc.spans import Span
from ctcaudit.inference.agreement import Reading
from ctcaudit.inference.label_quality import FrameScale, LabelFit
from ctcaudit.util.outputs import cache_folder
from ctcaudit.util.store import Store

FORMAT_VERSION = 4  # raise it when an entry's layout or meaning changes, the misfit's included


class ScoredSample(NamedTuple):
    """The result of scoring one sample."""

    frames: int
    fit: LabelFit
    reading: Reading | None
    scale: FrameScale
    logits_digest: bytes  # to check that a saved file still holds these logits
    from_cache: bool = False


def digest(*arrays: np.ndarray) -> bytes:
    """Return a 16-byte hash of the arrays' types, shapes and values."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype.str}{array.shape}".encode())
        total.update(array.tobytes())
    return total.digest()[:16]


class ScoreCache:
    """The cached results of one model. Keys are hashes of content, so no entry goes stale."""

    def __init__(self, folder: Path | None, model: str, notice: Callable[[str], None]) -> None:
        self.path = (folder or cache_folder()) / f"score-v{FORMAT_VERSION}-{model[:16]}.sqlite"
        self._store = Store(self.path, notice)

    def get(self, key: bytes) -> ScoredSample | None:
        """Return the result stored under `key`, or None."""
        if not (value := self._store.read([key]).get(key)):
            return None
        frames, fit, reading, scale, logits = json.loads(value)
        reading = reading and Reading(np.array(reading[0], np.int32), *reading[1:])
        return ScoredSample(
            frames, _fit_from(fit), reading, FrameScale(*scale), bytes.fromhex(logits), True
        )

    def put(self, entries: Mapping[bytes, ScoredSample]) -> None:
        """Store the entries in one transaction."""
        self._store.write({key: _packed(entry) for key, entry in entries.items()})


def _packed(entry: ScoredSample) -> bytes:
    fields = [entry.frames, entry.fit, entry.reading, entry.scale, entry.logits_digest.hex()]
    return json.dumps(fields, default=lambda array: array.tolist()).encode()


def _fit_from(fields: list[Any]) -> LabelFit:
    fit = LabelFit(*fields)
    spans = [Span._make((*span[:4], tuple(span[4]), tuple(span[5]), span[6])) for span in fields[3]]
    backwards = fields[-1] and _fit_from(fields[-1])
    return fit._replace(decoding=np.array(fit.decoding, np.int32), spans=spans, backwards=backwards)
