"""Baselines: files that list known findings, so that only new ones are reported.

A finding is listed by its fingerprint: a 64-bit hash of the sample's key, which does not change
when rows move. It is listed once per occurrence, so a second copy of a known bad row is new.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.report.baseline_v1 import OldKeys
from ctcaudit.util.outputs import atomic_path

FORMAT = "ctcaudit-baseline"
VERSION = 2

_REWRITE = "Check the name. To start afresh, delete the file and give --write-baseline FILE."


@dataclass(frozen=True)
class Baseline:
    """The content of a baseline file: each code's uint64 fingerprints, repeats included."""

    findings: Mapping[str, np.ndarray]
    version: int = VERSION


def fingerprints(keys: Iterable[bytes]) -> np.ndarray:
    """Return the uint64 hash of each key."""
    return _from_bytes(b"".join([blake2b(key, digest_size=8).digest() for key in keys]))


class BaselineMatcher:
    """Match findings against a baseline. Each listed fingerprint matches one finding."""

    def __init__(self, baseline: Baseline) -> None:
        self.old_keys = OldKeys() if baseline.version == 1 else None
        self._left = {
            code: np.unique(known, return_counts=True)
            for code, known in baseline.findings.items()
            if len(known)
        }

    def match(self, code: str, keys: Sequence[bytes], indices: np.ndarray | None) -> np.ndarray:
        """Return a mask of the findings that the baseline lists, and use up those entries.

        `indices` are the findings' samples, or None for one finding about the whole dataset.
        """
        known = self._take(code, fingerprints(keys))
        for n, key in self.old_keys.of(code, keys, indices) if self.old_keys else ():
            known[n] = known[n] or self._take(code, fingerprints([key]))[0]
        return known

    def unmatched(self, ignored: frozenset[str]) -> int:
        """Return how many listed findings have not occurred, apart from the `ignored` codes."""
        return sum(int(left.sum()) for code, (_, left) in self._left.items() if code not in ignored)

    def _take(self, code: str, found: np.ndarray) -> np.ndarray:
        """Return a mask of the listed fingerprints. Among equal ones, the earliest match."""
        matched = np.zeros(len(found), bool)
        if code not in self._left:
            return matched
        known, left = self._left[code]
        order = np.argsort(found, kind="stable")
        ordered = found[order]
        equal_before = np.arange(len(found)) - np.searchsorted(ordered, ordered)
        slots = np.minimum(np.searchsorted(known, ordered), len(known) - 1)
        hits = (known[slots] == ordered) & (equal_before < left[slots])
        np.subtract.at(left, slots[hits], 1)
        matched[order] = hits
        return matched


def check_replaceable(path: Path) -> None:
    """Raise InputError if `path` holds anything but a baseline.

    With the baseline's name forgotten, `--write-baseline train.csv dev.csv` would lose a manifest.
    """
    if path.is_file():
        with open(path, "rb") as file:
            opening = file.read(1000).replace(b"\0", b"")  # it may have been saved as UTF-16
        if opening and FORMAT.encode() not in opening:
            raise InputError(
                f"{path} exists, and is not a baseline",
                "Give --write-baseline another name, or delete that file first.",
            )


def write(path: Path, baseline: Mapping[str, np.ndarray]) -> None:
    """Write each code's fingerprints, sorted and one to a line, so that diffs are small."""
    findings = {
        code: np.sort(known).astype(">u8").tobytes().hex(" ", 8).split()
        for code, known in sorted(baseline.items())
    }
    text = json.dumps({"format": FORMAT, "version": VERSION, "findings": findings}, indent=1)
    with atomic_path(path) as scratch:
        scratch.write_bytes(f"{text}\n".encode())


def read(path: Path) -> Baseline:
    """Read a baseline of any version. Raise InputError if the file is not a valid one."""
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
    if (version := document.get("version")) not in (1, VERSION):
        raise InputError(
            f"{path} has baseline version {version!r}; ctcaudit reads up to {VERSION}",
            "Upgrade ctcaudit, or write the file again with --write-baseline FILE.",
        )
    try:
        listed = document["findings"].items()
        return Baseline({code: _parse(known) for code, known in listed}, version)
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
