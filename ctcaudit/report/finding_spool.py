"""Every finding of an audit, in a temporary file, for reports that list them all."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Finding
from ctcaudit.util.outputs import temporary_space

_NUMBERS = {code: number for number, code in enumerate(CODES)}
# All that memory holds of a finding. One about the whole dataset has the index -1.
_KEY = np.dtype([("code", "u1"), ("index", "i8"), ("rank", "f8"), ("offset", "i8"), ("size", "u4")])


class FindingSpool:
    """Takes findings in any order, and gives them back, less their media, in a report's order."""

    def __init__(self) -> None:
        self._keys = [np.zeros(0, _KEY)]
        with temporary_space("keep the findings"):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def extend(self, findings: Sequence[Finding]) -> None:
        """Keep some more findings."""
        keys, records = [], []
        offset = self._file.seek(0, 2)
        for finding in findings:
            record = pickle.dumps(replace(finding, media=None) if finding.media else finding)
            index = -1 if finding.index is None else finding.index
            keys.append((_NUMBERS[finding.code], index, finding.rank, offset, len(record)))
            records.append(record)
            offset += len(record)
        with (
            temporary_space("keep the findings"),
            open(self._file.fileno(), "wb", closefd=False) as file,
        ):
            file.writelines(records)
        self._keys.append(np.array(keys, _KEY))

    def in_index_order(self) -> Iterator[Finding]:
        """All findings, ordered as `Report.findings` is."""
        keys = self._all_keys()
        return self._read(keys[np.lexsort((keys["code"], keys["index"]))])

    def worst_first(self, code: str) -> Iterator[Finding]:
        """The findings of one code, ordered as `findings.worst_first` orders them."""
        keys = self._all_keys()
        keys = keys[keys["code"] == _NUMBERS[code]]
        return self._read(keys[np.lexsort((keys["index"], -keys["rank"], keys["index"] >= 0))])

    def _all_keys(self) -> np.ndarray:
        self._keys = [np.concatenate(self._keys)]
        return self._keys[0]

    def _read(self, keys: np.ndarray) -> Iterator[Finding]:
        for offset, size in zip(keys["offset"], keys["size"], strict=True):
            self._file.seek(offset)
            yield pickle.loads(self._file.read(size))
