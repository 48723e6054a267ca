"""--normalize: apply the edits that a trainer makes to text, exactly as Python does them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ctcaudit.errors import InputError
from ctcaudit.util.columns import bytes_of, is_ascii
from ctcaudit.util.user_code import call_on_each, function_name, import_function, names_function
from ctcaudit.util.wording import quoted

CleaningStep = str | Callable[[str], str]  # the name of one of STEPS, or a function


def _romanize(text: str) -> str:
    from anyascii import anyascii

    return anyascii(text)


STEPS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "upper": str.upper,
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfd": partial(unicodedata.normalize, "NFD"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    "strip": str.strip,
    "collapse-spaces": partial(re.compile(r"\s+").sub, " "),
    "romanize": _romanize,
    "none": str,  # to switch a trainer's own steps off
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


def parse_steps(steps: CleaningStep | Iterable[CleaningStep]) -> tuple[CleaningStep, ...]:
    """Parse functions, and names in a list or between commas. Import each `module:function`."""
    parsed: list[CleaningStep] = []
    for step in [steps] if isinstance(steps, str) or callable(steps) else steps:
        parsed += [step] if callable(step) else map(_named_step, step.replace(",", " ").split())
    return tuple(parsed)


def step_name(step: CleaningStep) -> str:
    """Return the name of a step, for a report's header."""
    return step if isinstance(step, str) else function_name(step)


def normalize(texts: pa.Array, steps: tuple[CleaningStep, ...]) -> tuple[pa.Array, dict[int, str]]:
    """Apply the steps in order. Also return the rows that a function failed on, with the cause."""
    problems: dict[int, str] = {}
    for step in steps:
        if not isinstance(step, str):
            name = function_name(step)
            rows, failed = call_on_each(partial(_cleaned, step), name, texts.to_pylist(), "")
            texts, problems = pa.array(rows, texts.type), failed | problems
        elif not is_ascii(bytes_of(texts)[0]):
            texts = pa.array(list(map(STEPS[step], texts.to_pylist())), texts.type)
        elif step in _ASCII_STEPS:
            texts = _ASCII_STEPS[step](texts)
    return texts, problems


def _named_step(name: str) -> CleaningStep:
    if names_function(name):
        return import_function(name, "--normalize")
    if name.lower() not in STEPS:
        raise InputError(
            f"--normalize: {quoted(name)} is not a step",
            f"Choose from {', '.join(STEPS)}, or name a function as module:function.",
        )
    return name.lower()


def _cleaned(function: Callable[[str], str], text: str) -> str:
    cleaned = function(text)
    if not isinstance(cleaned, str):
        raise InputError(
            f"--normalize: {function_name(function)} returned {cleaned!r:.60} for {quoted(text)}",
            "It must take a transcript and return a string.",
        )
    cleaned.encode()  # Arrow takes no lone surrogate
    return cleaned
