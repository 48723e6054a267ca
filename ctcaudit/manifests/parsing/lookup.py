"""A side file that is joined by id, held compactly: it may have many millions of rows."""

from array import array
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from ctcaudit.manifests.parsing.python_rows import BadRow

_DIGEST_BYTES = 16


class Lookup:
    """Costs 33 bytes a row besides the values, a fraction of what a dict of strings does."""

    def __init__(self, name: str, pairs: Iterable[tuple[str, str]]) -> None:
        self.name = name
        self._digests, self._values, self._ends = bytearray(), bytearray(), array("q", [0])
        for key, value in pairs:
            self._digests += _digest(key)
            self._values += value.encode("utf-8", "surrogatepass")
            self._ends.append(len(self._values))
        self._keys = np.frombuffer(self._digests, f"S{_DIGEST_BYTES}")
        self._order = np.argsort(self._keys)
        ordered = self._keys[self._order]
        self._unique = bool((ordered[1:] != ordered[:-1]).all())
        self._last = 0
        self._repeated: dict[bytes, tuple[int, str | None]] = {}

    def get(self, key: str) -> str | None:
        """The key's value. Raises `BadRow` if the file gives it several."""
        digest = _digest(key)
        if self._unique:  # the files are usually in one order, which spares the search
            for row in (self._last + 1, self._last):
                if self._digests.startswith(digest, row * _DIGEST_BYTES):
                    return self._value(row)
        count, value = self._repeated.get(digest) or self._search(digest)
        if count > 1:
            raise BadRow(f"has {count} different entries in {self.name}")
        return value

    def require(self, key: str) -> str:
        """Like `get`, but a missing key raises `BadRow` too."""
        if (value := self.get(key)) is None:
            raise BadRow(f"has no entry in {self.name}")
        return value

    def _search(self, digest: bytes) -> tuple[int, str | None]:
        """How many different values the key has, and one of them."""
        first = self._keys.searchsorted(digest, "left", self._order)
        last = self._keys.searchsorted(digest, "right", self._order)
        values = {self._value(row) for row in self._order[first:last].tolist()}
        found = len(values), min(values, default=None)
        if last - first > 1:  # going through them at each repeat would take quadratic time
            self._repeated[digest] = found
        return found

    def _value(self, row: int) -> str:
        self._last = row
        return self._values[self._ends[row] : self._ends[row + 1]].decode("utf-8", "surrogatepass")


def _digest(key: str) -> bytes:
    return blake2b(key.encode("utf-8", "surrogatepass"), digest_size=_DIGEST_BYTES).digest()
