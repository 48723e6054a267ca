"""--normalize: the edits that a trainer makes to text, with Python's meaning of each."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.support.columns import bytes_of, is_ascii
from ctcaudit.wording import quoted

STEPS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfd": partial(unicodedata.normalize, "NFD"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "strip": str.strip,
    "collapse-spaces": partial(re.compile(r"\s+").sub, " "),
}

# Arrow agrees with Python on ASCII only: it maps neither ß to SS nor a final Σ to ς.
_ASCII_STEPS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "lower": pc.ascii_lower,
    "upper": pc.ascii_upper,
    "strip": partial(pc.ascii_trim, characters="\t\n\v\f\r\x1c\x1d\x1e\x1f "),
    "collapse-spaces": partial(
        pc.replace_substring_regex, pattern=r"[\t-\r\x1c- ]{2,}|[\t-\r\x1c-\x1f]", replacement=" "
    ),
}


def parse_steps(steps: str | Iterable[str]) -> tuple[str, ...]:
    """Names in a list, between commas, or both."""
    names = tuple((steps if isinstance(steps, str) else ",".join(steps)).replace(",", " ").split())
    for name in names:
        if name.lower() not in STEPS:
            raise InputError(
                f"--normalize: {quoted(name)} is not a step", f"Choose from {', '.join(STEPS)}."
            )
    return tuple(name.lower() for name in names)


def normalize(texts: pa.Array, steps: tuple[str, ...]) -> pa.Array:
    """Apply the steps in order."""
    if not steps:
        return texts
    if is_ascii(bytes_of(texts)[0]):
        for step in steps:
            texts = _ASCII_STEPS[step](texts) if step in _ASCII_STEPS else texts
        return texts
    rows = texts.to_pylist()
    for step in steps:
        rows = list(map(STEPS[step], rows))
    return pa.array(rows, texts.type)
