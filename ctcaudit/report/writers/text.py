"""The text report: settings, losses, findings and the verdict."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from ctcaudit.report.codes import CODES
from ctcaudit.report.findings import Excerpt, Finding
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases
from ctcaudit.report.writers.differences import differences, span_range, touches
from ctcaudit.report.writers.excerpt_window import window
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.layout import PLAIN, Palette, header, labelled, table
from ctcaudit.report.writers.sample_table import sample_table
from ctcaudit.util.wording import counted, escape_controls, quoted, width

_EXCERPT_COLUMNS = 72
_MOST_MERGED, _MOST_RARE = 30, 6  # tokens named in one line
_FEW_FINDINGS = 5  # so few need no table of counts
_SENTENCE_BREAK = re.compile(r"(?<=[^.]\.) (?=[A-Z])")


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the report without colour."""
    stream.writelines(f"{line}\n".encode() for line in lines(report, view))


def lines(report: Report, view: View, paint: Palette = PLAIN) -> Iterator[str]:
    """Yield the report a line at a time, so that a long one need not be in memory."""
    settings, counts = report.settings, report.summary["by_code"]
    if tokens := report.tokens:
        rarest = _with_counts(tokens, _MOST_RARE)
        settings = settings | {"tokens": f"{len(tokens):,} distinct; the rarest: {rarest}"}
    yield from header(report.command, settings, report.notes, paint)
    paragraphs = [
        sample_table(report, view.every_sample, paint),
        *(
            _findings(counts[code], listed, view.text_limit, paint)
            for code, listed in phrases.by_code(report.findings, report.summary).items()
        ),
        _counts(report, paint),
        _verdict(report, paint),
    ]
    for paragraph in paragraphs:
        for number, line in enumerate(paragraph):
            if number == 0:
                yield ""
            yield line


def describe(findings: Iterable[Finding], paint: Palette = PLAIN) -> Iterator[str]:
    """Yield the lines for findings of one code, omitting hint sentences that were just shown."""
    advised: list[str] = []
    for finding in findings:
        yield _headline(finding, paint)
        if finding.excerpt and "decoded" in finding.details:
            yield from _comparison(finding.excerpt.text, finding, paint)
        elif finding.excerpt and finding.excerpt.text:
            yield from _excerpt(finding.excerpt, finding, paint)
        yield from _gaps(finding, paint)
        sentences = _SENTENCE_BREAK.split(finding.hint)
        if advice := [each for each in sentences if each not in advised]:
            yield from labelled(f"    {paint.hint('hint:')} ", " ".join(advice), paint)
        advised = sentences


def _findings(total: int, listed: list[Finding], limit: int, paint: Palette) -> Iterator[str]:
    """Yield the lines for one code, with a single entry for findings that share one cause."""
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(listed):
        groups.setdefault(_shared_cause(finding) or number, []).append(finding)
    shown = list(groups.values())[: limit or None]
    yield from describe(map(_merged, shown), paint)
    if hidden := total - sum(map(len, shown)):
        yield paint.dim(
            f"... and {hidden:,} more {listed[0].code}; --max-findings 0 lists them all"
        )


def _shared_cause(finding: Finding) -> str | None:
    """Return the key by which findings are merged into one entry, or None to list it alone.

    For findings about tokens, the key is also the wording of the merged message.
    """
    details = finding.details
    if details.get("dropped"):
        return "tokens are not in the vocabulary, so they are dropped"
    if finding.code == "odd-character" and "reason" in details:
        return f"characters are odd, as {details['reason']}"
    return f"{details['path']} {finding.message}" if details.get("path") else None


def _merged(group: list[Finding]) -> Finding:
    """Return one finding for all samples of a faulty file, or for all tokens with one cause."""
    first = group[0]
    if len(group) == 1:
        return first
    if first.details.get("path"):
        more = counted(len(group) - 1, "more sample")
        return replace(first, message=f"{first.message} (also for {more})")
    tokens = _with_counts([each.details for each in group], _MOST_MERGED)
    message = f"{len(group):,} {_shared_cause(first)}: {tokens}"
    own_hints = (each.hint for each in group if each.hint != CODES[each.code].hint)
    return replace(first, message=message, hint=next(own_hints, ""))


def _with_counts(tokens: Sequence[Mapping[str, Any]], most: int) -> str:
    listed = [f"{quoted(each['token'], 20)} ({each['count']:,})" for each in tokens[:most]]
    return ", ".join(listed) + (", ..." if len(tokens) > most else "")


def _comparison(label: str, finding: Finding, paint: Palette) -> Iterator[str]:
    """Yield the label above the decoding, both cut around the worst span, and a line per span."""
    decoded, spans = finding.details["decoded"], finding.details.get("spans", [])
    found = differences(label, decoded)
    if phrases.reads_another_text(finding):
        found, spans = [], []
    in_worst_span = [
        each
        for span in spans[:1]
        for each in found
        if (place := span_range(label, span)) and touches(label, each.label, place)
    ]
    shown = in_worst_span or found
    for text, marks, caption in (
        (label, tuple(each.label for each in shown), "label"),
        (decoded, tuple(each.decoded for each in shown), "model"),
    ):
        yield from _excerpt(Excerpt(text, marks), finding, paint, f"{caption} |")
    for span in spans:
        sides = span.get("text", span["label"]), span["decoded"]
        ours, theirs = (quoted(side) if side else "nothing" for side in sides)
        words = f"the label has {ours}, the model {theirs} (cost {span['cost']:.1f})"
        yield from labelled(f"    {phrases.span_place(span)}: ", words, paint)


def _gaps(finding: Finding, paint: Palette) -> Iterator[str]:
    """Yield a line for each stretch of input that `align` found no transcript for."""
    offset = finding.details.get("offset_seconds", 0.0)
    for gap in finding.details.get("gaps", ()):
        times = {name: gap[name] + offset for name in gap.keys() & {"start_seconds", "end_seconds"}}
        words = f"the model reads {quoted(gap['decoded']) if gap['decoded'] else 'nothing'}"
        yield from labelled(f"    {phrases.span_place(gap | times)}: ", words, paint)


def _headline(finding: Finding, paint: Palette) -> str:
    place = escape_controls(phrases.place(finding))
    if place.lstrip().startswith("::"):
        place = f"./{place}"
    label = getattr(paint, finding.severity)(f"{finding.severity}[{finding.code}]")
    opening = f"{paint.bold(place)}: {label}" if place else label
    return f"{opening} {escape_controls(phrases.sentence(finding))}"


def _excerpt(excerpt: Excerpt, finding: Finding, paint: Palette, margin: str = "|") -> list[str]:
    colour = getattr(paint, finding.severity)
    runs = window(excerpt, max(20, min(_EXCERPT_COLUMNS, (paint.columns or 100) - 7 - len(margin))))
    label = "".join(colour(text) if marked else text for text, marked in runs)
    carets = "".join(("^" if marked else " ") * width(text) for text, marked in runs).rstrip()
    under = (
        f"{colour(carets)} {escape_controls(excerpt.caption)}"
        if carets
        else escape_controls(excerpt.caption)
    )
    shown = [f"    {paint.dim(margin)} {label}"]
    return [*shown, f"    {paint.dim('|'.rjust(len(margin)))} {under}".rstrip()] if under else shown


def _counts(report: Report, paint: Palette) -> list[str]:
    counts = report.summary["by_code"]
    if len(counts) < 2 or sum(counts.values()) <= _FEW_FINDINGS:
        return []
    rows = []
    for code in phrases.codes_found(report.summary):
        severity = CODES[code].severity
        noun = counted(counts[code], severity).split()
        rows.append((noun[0], getattr(paint, severity)(noun[1]), code))
    return table((), rows, "><<")


def _verdict(report: Report, paint: Palette) -> list[str]:
    colour = getattr(paint, phrases.verdict_colour(report.summary))
    totals = (
        f"{colour(phrases.verdict(report.summary))} in {phrases.sample_counts(report.summary)}."
    )
    sentences = [totals, escape_controls(report.exit_reason), phrases.split(report.summary)]
    lines = list(filter(None, sentences))
    return [" ".join(lines)] if "left_out" in report.summary else lines  # it must be in the last
