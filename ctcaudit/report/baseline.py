"""Baselines: the findings that a team already knows, as fingerprints that survive moved rows.

A fingerprint is 64 bits of a hash of the sample's key. A file lists it once per finding, so a
second copy of a known bad row is new.
"""

import json
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.util.outputs import atomic_path

FORMAT = "ctcaudit-baseline"
VERSION = 1

Baseline = Mapping[str, np.ndarray]  # a code to its uint64 fingerprints, repeats included

_REWRITE = "Check the name. To start afresh, delete the file and give --write-baseline FILE."


def fingerprints(keys: Iterable[bytes]) -> np.ndarray:
    """A uint64 for each key."""
    return _from_bytes(b"".join([blake2b(key, digest_size=8).digest() for key in keys]))


class Allowance:
    """What is left of a baseline. Each fingerprint excuses as many findings as it was listed."""

    def __init__(self, baseline: Baseline) -> None:
        self._left = {
            code: np.unique(known, return_counts=True)
            for code, known in baseline.items()
            if len(known)
        }

    def excuse(self, code: str, found: np.ndarray) -> np.ndarray:
        """Which of these fingerprints are known. Among equal ones, the earliest are."""
        excused = np.zeros(len(found), bool)
        if code not in self._left:
            return excused
        known, left = self._left[code]
        order = np.argsort(found, kind="stable")
        ordered = found[order]
        equal_before = np.arange(len(found)) - np.searchsorted(ordered, ordered)
        slots = np.minimum(np.searchsorted(known, ordered), len(known) - 1)
        hits = (known[slots] == ordered) & (equal_before < left[slots])
        np.subtract.at(left, slots[hits], 1)
        excused[order] = hits
        return excused

    def unused(self, ignored: frozenset[str]) -> int:
        """How many of its findings were not met."""
        return sum(int(left.sum()) for code, (_, left) in self._left.items() if code not in ignored)


def check_replaceable(path: Path) -> None:
    """`--write-baseline train.csv dev.csv`, with the name forgotten, must not cost a manifest."""
    if path.is_file():
        with open(path, "rb") as file:
            opening = file.read(1000).replace(b"\0", b"")  # it may have been saved as UTF-16
        if opening and FORMAT.encode() not in opening:
            raise InputError(
                f"{path} exists, and is not a baseline",
                "Give --write-baseline another name, or delete that file first.",
            )


def write(path: Path, baseline: Baseline) -> None:
    """Sorted, with a fingerprint to a line, so that a diff shows only what changed."""
    findings = {
        code: np.sort(known).astype(">u8").tobytes().hex(" ", 8).split()
        for code, known in sorted(baseline.items())
    }
    text = json.dumps({"format": FORMAT, "version": VERSION, "findings": findings}, indent=1)
    with atomic_path(path) as scratch:
        scratch.write_bytes(f"{text}\n".encode())


def read(path: Path) -> Baseline:
    """Raises InputError for anything but a whole baseline."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"cannot read the baseline {path}: {error.strerror}",
            "Check the name, or create it with --write-baseline FILE.",
        ) from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a baseline: {error.msg}", _REWRITE) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a baseline: it is not JSON text", _REWRITE) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{path} is not a ctcaudit baseline", _REWRITE)
    if document.get("version") != VERSION:
        raise InputError(
            f"{path} has baseline version {document.get('version')!r}; ctcaudit reads {VERSION}",
            "Upgrade ctcaudit, or write the file again with --write-baseline FILE.",
        )
    try:
        return {code: _parse(known) for code, known in document["findings"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged: 'findings' must give each code a list of 16-digit fingerprints",
            _REWRITE,
        ) from error


def _parse(texts: list[str]) -> np.ndarray:
    if not isinstance(texts, list) or set(map(len, texts)) - {16}:
        raise ValueError("not a list of fingerprints")
    return _from_bytes(bytes.fromhex("".join(texts)))


def _from_bytes(data: bytes) -> np.ndarray:
    return np.frombuffer(data, ">u8").astype(np.uint64)
