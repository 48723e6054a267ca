"""--normalize: apply the edits that a trainer makes to text, exactly as Python does them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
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
            texts, failed = _apply_function(step, texts)
            problems = failed | problems
        elif not is_ascii(bytes_of(texts)[0]):
            texts = pa.array(list(map(STEPS[step], texts.to_pylist())), texts.type)
        elif step in _ASCII_STEPS:
            texts = _ASCII_STEPS[step](texts)
    return texts, problems


def _apply_function(
    function: Callable[[str], str], texts: pa.Array
) -> tuple[pa.Array, dict[int, str]]:
    """Call a function on each text. Return the results, and the rows that it failed on.

    A toolkit's step may have a method `normalize_simple_rows`. It takes the whole column, and
    returns it normalized with a mask of the rows that still need a call.
    """
    results, is_left = texts, np.ones(len(texts), bool)
    if hasattr(function, "normalize_simple_rows"):
        results, is_left = function.normalize_simple_rows(texts)
    left, name = texts.filter(is_left).to_pylist(), function_name(function)
    cleaned, failed = call_on_each(partial(_cleaned, function), name, left, "")
    rows = np.flatnonzero(is_left).tolist()
    results = pc.replace_with_mask(results, pa.array(is_left), pa.array(cleaned, results.type))
    return results, {rows[number]: cause for number, cause in failed.items()}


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
