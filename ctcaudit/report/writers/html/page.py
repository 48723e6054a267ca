"""The HTML report: one file that needs no network, and whose size is bounded whatever the data."""

import base64
import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from ctcaudit.report.decisions_csv import COLUMNS
from ctcaudit.report.report import Report
from ctcaudit.report.writers import phrases, sample_table
from ctcaudit.report.writers.formats import View
from ctcaudit.report.writers.html import charts
from ctcaudit.report.writers.html.passages import passage, transcript_lines
from ctcaudit.report.writers.html.previews import Preview, previews
from ctcaudit.report.writers.html.review import (
    Sample,
    group_by_sample,
    review_data,
    suggested_commands,
)
from ctcaudit.report.writers.html.templates import PAGE, PARTS, SCRIPT
from ctcaudit.report.writers.layout import PLAIN
from ctcaudit.util.cores import available_threads
from ctcaudit.util.version import __version__

MOST_FINDINGS = 2000
MOST_PREVIEWS = 300
MOST_LOSSES = 500
MOST_TOKENS = 2000
FINDINGS_BYTES = 2_800_000
LOSSES_BYTES = 1_000_000
PREVIEW_BYTES = 5_000_000
NEEDED_PREVIEW_BYTES = 50_000_000  # for samples that cannot be judged without one


def write(report: Report, view: View, stream: BinaryIO) -> None:
    """Write the page, with as many of the worst findings and losses as it has room for."""
    is_ranked = sample_table.has_column(report, "misfit")
    findings = phrases.worst(report.findings, len(report.findings))
    if is_ranked:  # errors need no review, since a clean copy leaves them out anyway
        findings.sort(key=lambda each: each.is_of_a_sample and each.code != "suspect-label")
    general = [each for each in findings if not each.is_of_a_sample][: MOST_FINDINGS // 2]
    of_samples = [each for each in findings if each.is_of_a_sample]
    samples = group_by_sample(of_samples[: MOST_FINDINGS - len(general)], report)
    general_rows = _within(map(PARTS.general_finding, general), FINDINGS_BYTES // 4)
    data, _ = review_data(samples, report.decisions, report.first_input)
    room = FINDINGS_BYTES - sum(len(row.encode()) for row in general_rows.values())
    samples = [samples[n] for n in _within(map(_card, samples, data), room)]
    data, other_decisions = review_data(samples, report.decisions, report.first_input)
    copies = _previews(samples)
    listed = [*(general[n] for n in general_rows), *(f for s in samples for f in s.findings)]
    fits = charts.collect(report.store)
    page = PAGE.render(
        report=report,
        summary=report.summary,
        review_first=is_ranked,
        general=general_rows.values(),
        general_codes=Counter(general[n].code for n in general_rows),
        cards=list(map(_card, samples, data, copies)),
        sample_codes=Counter(each.code for sample in samples for each in sample.findings),
        listed=Counter(each.code for each in listed),
        without_preview=sum(1 for s, c in zip(samples, copies, strict=True) if s.media and not c),
        csv={"columns": COLUMNS, "others": other_decisions},
        commands=suggested_commands(report.command, view),
        figures=(charts.scatter(fits), charts.histogram(fits)) if len(fits.counts) else None,
        losses=_losses(report) if sample_table.has_column(report, "loss") else None,
        tokens=_within(map(PARTS.token_row, report.tokens[:MOST_TOKENS]), LOSSES_BYTES // 2),
        script=SCRIPT,
        script_hash=base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode(),
        version=__version__,
    )
    stream.write(page.encode())


def _card(sample: Sample, data: dict[str, Any], copies: Sequence[Preview] = ()) -> str:
    return PARTS.card(sample, data, *transcript_lines(sample), copies)


def _previews(samples: list[Sample]) -> list[Sequence[Preview]]:
    """Return each sample's previews, if there is room. Those that a decision needs come first."""
    with_media = [number for number, each in enumerate(samples) if each.media]
    needed = [number for number in with_media if samples[number].needs_preview]
    others = [number for number in with_media if not samples[number].needs_preview]
    order = needed + others[: max(MOST_PREVIEWS - len(needed), 0)]
    found: list[Sequence[Preview]] = [()] * len(samples)
    used = 0
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(available_threads()) as pool:
        made = pool.map(lambda n: previews(samples[n].media, samples[n].spans), order)
        for number, copies in zip(order, made, strict=True):
            room = (NEEDED_PREVIEW_BYTES if samples[number].needs_preview else PREVIEW_BYTES) - used
            if room < PREVIEW_BYTES // 50:
                pool.shutdown(cancel_futures=True)
                break
            if (size := sum(len(each.url) + 2000 for each in copies)) <= room:  # with its markup
                found[number], used = copies, used + size
    return found


def _losses(report: Report) -> dict[str, Any]:
    samples = sample_table.worst_samples(report, MOST_LOSSES)
    titles = sample_table.titles([samples])
    numeric = {name for name in titles if sample_table.is_number(samples[name].type)}
    texts = {name: sample_table.cells(samples, name, PLAIN) for name in titles}
    rows = (
        PARTS.loss_row(
            sample,
            {name: column[number] for name, column in texts.items()},
            numeric,
            passage(sample.get("decoded") or ""),
        )
        for number, sample in enumerate(samples.to_pylist())
    )
    return {"titles": titles, "numeric": numeric, "rows": _within(rows, LOSSES_BYTES).values()}


def _within(rows: Iterable[str], room: int) -> dict[int, str]:
    """Return the rows that fit in `room` bytes, by position. A row that is too large is skipped."""
    kept = {}
    for number, row in enumerate(rows):
        if (size := len(row.encode())) <= room:
            kept[number] = row
            room -= size
    return kept
