"""Saves an offending batch so that `ctcaudit loss` can replay it."""

import os
import shlex
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16, Array, ScoreKind, on_host
from ctcaudit.ctc.validation import ValidatedBatch
from ctcaudit.errors import CtcAuditError
from ctcaudit.sources.arrays.files import STORED_BFLOAT16
from ctcaudit.util.outputs import atomic_path

MOST_DUMPS = 5  # per folder and process

_written: Counter[Path] = Counter()


def dump_batch(
    folder: str | os.PathLike[str],
    scores: Array,
    validated: ValidatedBatch,
    kind: ScoreKind,
    ids: list[str] | None,
) -> str:
    """Returns a line to add to the report, if any. A failure to write never stops training."""
    folder = Path(folder).absolute()
    if _written[folder] >= MOST_DUMPS:
        return ""
    _written[folder] += 1
    scores = on_host(scores)
    arrays = {
        "scores": scores.view(STORED_BFLOAT16) if scores.dtype == BFLOAT16 else scores,
        "labels": validated.targets.ids,
        "input_lengths": validated.frames,
        "label_lengths": validated.targets.lengths,
        **({"ids": np.array(ids)} if ids else {}),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = (folder / f"batch-{os.getpid()}-{number}.npz" for number in count(1))
        path = next(name for name in names if not name.exists())
        with atomic_path(path) as scratch, open(scratch, "wb") as file:
            np.savez(file, **arrays)
    except (OSError, CtcAuditError) as error:
        return f"\nThe batch could not be saved: {getattr(error, 'message', error)}"
    file_name = shlex.quote(str(path))
    flags = f"--layout NTV --input {kind} --blank {validated.blank}"
    return f"\nreplay: ctcaudit loss {file_name} {file_name} {flags}"
