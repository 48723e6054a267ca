"""Group findings by sample, and prepare what the page needs to record a decision about each."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ctcaudit.report.decisions_csv import FORMAT
from ctcaudit.report.findings import Finding, Media
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.differences import UNSPACED, Stretch, span_range
from ctcaudit.report.writers.formats import View
from ctcaudit.util.wording import redact_urls, shell_command

# Whether these are real faults can only be told by listening or looking.
NEEDS_PREVIEW = ("suspect-label", "rate-outlier", "empty-label", "duplicate-input")

_SPECIAL_TOKEN = re.compile(r"<\w+>|\[\w+\]")
_SPACED = re.compile(rf"[^{UNSPACED}]")


@dataclass
class Sample:
    """A sample with its listed findings, the most important first.

    one_case: whether the model writes in only one letter case.
    copies:   how many samples of its file have its id and transcript, if that is known.
    """

    findings: list[Finding]
    one_case: bool
    copies: int | None = None

    @cached_property
    def suspect(self) -> Finding | None:
        """The finding that compares the label with a model's reading, if there is one."""
        return next((f for f in self.findings if isinstance(f.details.get("decoded"), str)), None)

    @cached_property
    def label(self) -> str | None:
        """The whole transcript as the dataset has it, or None if that is not known."""
        texts = [
            *(each.transcript for each in self.findings),
            *(each.details.get("text") for each in self.findings),
            *(each.excerpt.text for each in self.findings if each.excerpt and each.excerpt.whole),
        ]
        return next((text for text in texts if text is not None), None)

    @property
    def text(self) -> str:
        """The transcript that the spans refer to: the label, or its correction by --decisions."""
        if self.suspect and self.suspect.excerpt and any("start_char" in s for s in self.spans):
            return self.suspect.excerpt.text
        return self.label or ""

    @property
    def media(self) -> Media | None:
        """The sample's audio or image."""
        return next((each.media for each in self.findings if each.media), None)

    @property
    def needs_preview(self) -> bool:
        """Whether a person must hear or see the sample to decide about it."""
        return any(each.code in NEEDS_PREVIEW for each in self.findings)

    @cached_property
    def spans(self) -> list[Mapping[str, Any]]:
        """The spans in reading order, or none if the model reads another text altogether."""
        if self.suspect is None or phrases.reads_another_text(self.suspect):
            return []
        return sorted(self.suspect.details.get("spans", []), key=lambda span: span["start_frame"])

    @cached_property
    def edits(self) -> list[tuple[int, int, str] | None]:
        """The (start, stop, new text) that applies the model's reading, for each span.

        It is None for a span that cannot be located. Without spans, one edit replaces all.
        """
        readings = [(span_range(self.text, span), span["decoded"]) for span in self.spans]
        if self.suspect and not readings:
            readings = [((0, len(self.text)), self.suspect.details["decoded"])]
        return [at and model_edit(self.text, at, words, self.one_case) for at, words in readings]


def _writes_one_case(report: Report) -> bool:
    """Return whether the model's readings of the first samples are all upper or all lower case."""
    samples = next(report.store.tables())
    readings = samples["decoded"][:1000].to_pylist() if "decoded" in samples.column_names else []
    text = _SPECIAL_TOKEN.sub("", " ".join(filter(None, readings)))
    return text.isupper() or text.islower()


def group_by_sample(findings: Iterable[Finding], report: Report) -> list[Sample]:
    """Return the samples that have findings, in the order of their first ones."""
    groups: defaultdict[object, list[Finding]] = defaultdict(list)
    for number, each in enumerate(findings):
        name = (each.details.get("dataset"), each.index)
        groups[number if each.index is None else name].append(each)
    one_case, firsts = _writes_one_case(report), [each[0] for each in groups.values()]
    copies = report.store.copies(
        {f.index: f.transcript for f in firsts if f.index is not None and f.transcript is not None}
    )
    return [Sample(each, one_case, copies.get(each[0].index)) for each in groups.values()]


def model_edit(text: str, place: Stretch, reading: str, one_case: bool) -> tuple[int, int, str]:
    """Return (start, stop, new text) that put a model's reading at `place`, in the text's style.

    With `one_case`, the reading gets the transcript's letter case. Words get their spaces.

    >>> model_edit("Good mourning.", (5, 13), "MORNING", one_case=True)
    (5, 13, 'morning')
    >>> model_edit("a c", (2, 2), "B", one_case=False)
    (2, 2, 'B ')
    """
    start, stop = place
    old, before, after = text[start:stop], text[:start][-1:], text[stop:][:1]
    if one_case:
        is_capitalised = old[:1].isupper()
        reading = reading.capitalize() if is_capitalised else reading.lower()
        if text.isupper() or (old.isupper() and len(old) > 1):
            reading = reading.upper()
    if not reading:  # one of the spaces around a deleted word goes with it
        if before == " " and not after.isalnum():
            start -= 1
        elif not before.isalnum() and after == " ":
            stop += 1
    elif not old and _SPACED.match(reading) and not (before.isalnum() and after.isalnum()):
        if before.strip() and not after.isalnum():
            reading = f" {reading}"
        elif after.strip():
            reading = f"{reading} "
    return start, stop, reading


def review_data(
    samples: Sequence[Sample], decisions: Sequence[Mapping[str, str]], source: str
) -> tuple[list[dict[str, Any]], list[Mapping[str, str]]]:
    """Return each sample's data for the script, and the `decisions` that are about other samples.

    A sample's `key` names its decision in the browser's storage. It does not depend on the line or
    on the other findings, so a decision outlives the report in which it was made.
    """
    folder, seen = os.path.dirname(os.path.abspath(source)), Counter[str]()
    rows = [_row(each) for each in samples]
    given = _match(rows, decisions)
    identities = [_identity(each, folder) for each in samples]
    # Once one of several equal samples is gone, the others must not inherit its decision.
    twins = Counter(identities)
    data = []
    for number, (sample, row) in enumerate(zip(samples, rows, strict=True)):
        seen[identity := identities[number]] += 1
        data.append(
            {
                "key": f"{identity} {seen[identity]}/{twins[identity]}",
                "row": row,
                "edits": sample.edits,
                **({} if sample.text == row["label"] else {"text": sample.text}),
                **({"given": decisions[given[number]]} if number in given else {}),
            }
        )
    used = set(given.values())
    return data, [each for number, each in enumerate(decisions) if number not in used]


def _row(sample: Sample) -> dict[str, str]:
    """Return the sample's cells in decisions.csv."""
    first, media = sample.findings[0], sample.media
    cells = {
        "index": first.index,
        "id": first.id,
        "file": first.file,
        "line": first.line,
        "codes": " ".join(each.code for each in sample.findings),
        "label": sample.label,
        "media": os.path.abspath(media.source) if media and isinstance(media.source, str) else None,
        "format": FORMAT,
        "copies": sample.copies,
    }
    return {name: "" if value is None else str(value) for name, value in cells.items()}


def _identity(sample: Sample, folder: str) -> str:
    first, media = sample.findings[0], sample.media
    name: object = first.id
    if first.id in (None, str(first.index)):  # an index shifts when rows are removed
        name = (
            hashlib.sha256(repr(media).encode()).digest() if media else first.details.get("frames")
        )
    place = media and (media.segment_seconds, media.crop)
    parts = (folder, name, sample.label, place if place and any(place) else None)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _match(
    rows: Sequence[Mapping[str, str]], decisions: Sequence[Mapping[str, str]]
) -> dict[int, int]:
    """Map the position of each row to that of the earlier decision that is certainly about it.

    A decision to drop is never paired, since its row is no longer in the report.
    """
    by_name = defaultdict(list)
    for number, row in enumerate(rows):
        for name in _names(row, row["media"]):
            by_name[name].append(number)
    pairs = {}
    for position, each in enumerate(decisions):
        is_tokenized = not each.get("format") and each["decision"] == "keep"
        for name in _names(each, "" if each.get("file") else each.get("media", "")):
            found = [n for n in by_name[name] if is_tokenized or rows[n]["label"] == each["label"]]
            if len(found) == 1 and each["decision"] != "drop":
                pairs[found[0]] = position
                break
    return pairs


def _names(row: Mapping[str, str], media: str) -> list[tuple[str, ...]]:
    """Return the keys that match a sample to an earlier decision: place, unique id and media."""
    is_own = row["id"] != row.get("index") and "duplicate-" not in row.get("codes", "")
    names = [("place", row.get("file", ""), row.get("line", "")), ("id", row["id"] * is_own)]
    return [name for name in [*names, ("media", media)] if all(name)]


def suggested_commands(command: str, view: View) -> dict[str, str]:
    """Return the commands to `apply` the decisions, to review the `next` samples, and to `list`.

    Only those that work for this kind of run are included.
    """

    def line(*words: str) -> str:
        return redact_urls(shell_command(["ctcaudit", *words]))

    decisions = "--decisions", "decisions.csv"
    if command == "run":
        words = "check", "MANIFEST", "--model", "MODEL", *decisions, "--write-clean", "FIXED"
        return {"apply": line(*words)}
    again = command, *view.inputs, *view.flags
    commands = {"list": line(*again, "--max-findings", "0", "-o", "findings.json")}
    if command in ("check", "score"):
        commands["next"] = line(*again, *decisions, "-o", "next.html")
        commands["apply"] = "\n".join(
            line(command, each, *view.flags, *decisions, "--write-clean", _fixed_name(each))
            for each in view.inputs
        )
    return commands


def _fixed_name(manifest: str) -> str:
    """Return a name beside the manifest, so that the copy's relative media paths stay valid."""
    path = Path(manifest)
    is_plain = path.name not in ("", "..") and os.path.exists(path)
    return str(path.with_name(f"fixed-{path.name}")) if is_plain else "fixed"
