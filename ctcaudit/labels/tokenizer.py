"""What every tokenizer offers."""

from typing import Protocol, runtime_checkable

import pyarrow as pa

from ctcaudit.labels.pieces import Pieces


@runtime_checkable
class Tokenizer(Protocol):
    """Splits text into pieces, and joins pieces back."""

    @property
    def name(self) -> str:
        """What the header of a report calls it."""

    def split(self, texts: pa.Array) -> Pieces:
        """The pieces of each string in a column that has no nulls."""

    def join(self, pieces: list[str]) -> str:
        """The text that these pieces spell."""
