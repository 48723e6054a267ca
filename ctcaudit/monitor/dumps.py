"""Save a faulty batch so that `ctcaudit loss` can replay it."""

import os
from collections import Counter
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import BFLOAT16, on_host
from ctcaudit.errors import CtcAuditError
from ctcaudit.monitor.loss_call import LossCall
from ctcaudit.sources.arrays.files import STORED_BFLOAT16
from ctcaudit.util.outputs import atomic_path
from ctcaudit.util.wording import quote_word

MOST_DUMPS = 5  # per folder and process

_written: Counter[Path] = Counter()


def dump_batch(call: LossCall) -> str:
    """Save the call in its `dump_dir`, if it has one, and return a line to append to the hint.

    A failure to write is described in that line, and never stops the training.
    """
    if call.dump_dir is None or call.scores is None:
        return ""
    folder = Path(call.dump_dir).absolute()
    if _written[folder] >= MOST_DUMPS:
        return ""
    _written[folder] += 1
    scores, batch = on_host(call.scores), call.batch
    indexed = (each for each in call.samples if each.index is not None)
    names = [f"{each.dataset.kind}[{each.index}]" for each in indexed if each.dataset]
    ids = call.ids or names
    arrays: dict[str, Any] = {
        "scores": scores.view(STORED_BFLOAT16) if scores.dtype == BFLOAT16 else scores,
        "labels": batch.targets.ids,
        "input_lengths": batch.frames,
        "label_lengths": batch.targets.lengths,
        **({"ids": np.array(ids)} if len(ids) == len(call) else {}),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        paths = (folder / f"batch-{os.getpid()}-{number}.npz" for number in count(1))
        path = next(each for each in paths if not each.exists())
        with atomic_path(path) as scratch, open(scratch, "wb") as file:
            np.savez(file, **arrays)
    except (OSError, CtcAuditError) as error:
        return f"\nThe batch could not be saved: {getattr(error, 'message', error)}"
    file_name = quote_word(str(path))
    flags = f"--layout NTV --input {call.kind} --blank {batch.blank}"
    return f"\nreplay: ctcaudit loss {file_name} {file_name} {flags}"
