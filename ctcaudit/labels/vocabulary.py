"""A vocabulary: the id of each token, and which tokens are special."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

# In order of preference: a vocabulary with both <blank> and <pad> means the first.
BLANK_NAMES = ("<blk>", "<blank>", "<ctc>", "[blank]", "[ctcblank]", "<eps>")
PAD_NAMES = ("<pad>", "[pad]")
UNKNOWN_NAMES = ("<unk>", "[unk]")
SPACE_NAMES = (" ", "<space>", "▁")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Tokens and their ids. `size` is one past the last id, without a blank that follows it."""

    name: str
    kind: str
    ids: dict[str, int]
    size: int
    blank: int | None = None
    unknown: int | None = None
    notes: tuple[str, ...] = ()
    spaces: tuple[str, ...] = (*SPACE_NAMES, "|")  # the first of these that it has is the space
    listed: Sequence[tuple[str, int]] = ()  # the entries as the user wrote them, repeats included

    @classmethod
    def from_entries(cls, name: str, kind: str, entries: Iterable[tuple[str, int]]) -> "Vocabulary":
        """Build one from a user's list of tokens and ids. A repeated token gets its last id."""
        listed = list(entries)
        return replace(cls.of(name, kind, dict(listed)), listed=listed)

    @classmethod
    def of(cls, name: str, kind: str, ids: dict[str, int]) -> "Vocabulary":
        """Build one, recognising the blank and the unknown token by their usual names."""
        blank = find_token(ids, BLANK_NAMES + PAD_NAMES)
        return cls(name, kind, ids, max(ids.values()) + 1, blank, find_token(ids, UNKNOWN_NAMES))

    @property
    def holds_blank(self) -> bool:
        """Return whether the blank is one of the tokens, rather than a class after them."""
        return self.blank is not None and self.blank < self.size

    @cached_property
    def space(self) -> int | None:
        """Return the id that a space in the text gets, if there is one."""
        return find_token(self.ids, self.spaces)

    @cached_property
    def tokens(self) -> dict[int, str]:
        """Return the token of each id. Of two tokens that share an id, the first is used."""
        return {index: token for token, index in reversed(self.ids.items())}

    def id_of(self, piece: str) -> int | None:
        """Return a piece's id, or None if it is unknown."""
        return self.space if piece == " " else self.ids.get(piece)


def find_token(ids: dict[str, int], names: Iterable[str]) -> int | None:
    """Return the id of the first of `names` that is a token, in lower or upper case."""
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    return next((ids[spelling] for spelling in spellings if spelling in ids), None)


def numbered(tokens: Iterable[str], start: int = 0) -> dict[str, int]:
    """Number the tokens from `start`. As in the toolkits, a repeated token gets its last id."""
    return {token: index for index, token in enumerate(tokens, start)}
