"""The ordering of findings, and the wording, that all report formats share."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ctcaudit.report.codes import CODES
from ctcaudit.report.documents import Summary
from ctcaudit.report.findings import Finding, worst_first
from ctcaudit.util.wording import counted

_LONGEST_ID = 200
_MOST_CANDIDATES = 5
_ANOTHER_TEXT = 0.5  # above this error rate, a decoding has too little in common with the label
# These codes' messages continue the sample's name, as in `utt4 needs 6 frames`. Others get a colon.
_PREDICATES = {
    "too-few-frames",
    "input-too-short",
    "tight-fit",
    "may-not-fit",
    "label-too-long",
    "duplicate-id",
    "duplicate-input",
    "untranscribed-input",
    "rate-outlier",
    "suspect-label",
    "backend-limit",
}


def by_code(findings: Iterable[Finding], summary: Summary) -> dict[str, list[Finding]]:
    """Group findings by code, with errors before warnings and each code's worst first."""
    groups: dict[str, list[Finding]] = {code: [] for code in codes_found(summary)}
    for finding in sorted(findings, key=worst_first):
        groups[finding.code].append(finding)
    return groups


def codes_found(summary: Summary) -> list[str]:
    """Return the codes that have findings, errors first."""
    return sorted(summary["by_code"], key=lambda code: CODES[code].severity != "error")


def worst(findings: Iterable[Finding], count: int) -> list[Finding]:
    """Return the `count` most important findings: errors first, taking from each code in turn."""
    seen: Counter[str] = Counter()
    ranked = []
    for finding in sorted(findings, key=worst_first):
        seen[finding.code] += 1
        ranked.append((finding.severity != "error", seen[finding.code], finding))
    ranked.sort(key=lambda entry: entry[:2])
    return [finding for _, _, finding in ranked[:count]]


def place(finding: Finding) -> str:
    """Return a finding's location as `train.csv:3`, or as much of that as is known."""
    if finding.file is None:
        return ""
    return finding.file if finding.line is None else f"{finding.file}:{finding.line}"


def sentence(finding: Finding) -> str:
    """Return a finding's message, preceded by the name of its sample."""
    message = finding.message + how_often(finding)
    if not (name := sample_name(finding)):
        return message
    if len(name) > _LONGEST_ID:
        name = f"...{name[-_LONGEST_ID:]}"  # the end of a path is the informative part
    return f"{name}{' ' if finding.code in _PREDICATES else ': '}{message}"


def how_often(finding: Finding) -> str:
    """Return ` (seen 3 times)` for a finding that recurred in training, or an empty string."""
    times = finding.details.get("times", 1)
    return f" (seen {times:,} times)" if times > 1 else ""


def sample_name(finding: Finding) -> str:
    """Return `utt4`, `sample 4`, `Lines[4] (utt4)` in training, or "" for the whole dataset."""
    id = None if finding.id == str(finding.index) else finding.id
    if finding.index is not None and (dataset := finding.details.get("dataset")):
        return f"{dataset}[{finding.index}]" + (f" ({id})" if id else "")
    if candidates := finding.details.get("candidates"):
        more = ", ..." if len(candidates) > _MOST_CANDIDATES else ""
        listed = ", ".join(map(str, candidates[:_MOST_CANDIDATES]))
        return f"{finding.details.get('dataset') or 'dataset'}[one of {listed}{more}]"
    if finding.id is None:
        return "an unidentified sample" if "label" in finding.details else ""
    return f"sample {finding.id}" if id is None else id


def reads_another_text(finding: Finding) -> bool:
    """Return whether a suspect's decoding is so unlike its label that spans would be noise."""
    details = finding.details
    return len(details.get("spans", ())) != 1 and (details.get("cer") or 0) > _ANOTHER_TEXT


def span_place(span: Mapping[str, Any]) -> str:
    """Return a span's position in seconds or pixels if those are known, and otherwise in frames."""
    if span.get("start_seconds") is not None:
        return f"{span['start_seconds']:.2f}-{span['end_seconds']:.2f} s"
    if span.get("start_pixel") is not None:
        return f"pixels {span['start_pixel']:.0f}-{span['end_pixel']:.0f}"
    return f"frames {span['start_frame']}-{span['end_frame'] - 1}"


def verdict(summary: Summary) -> str:
    """Return the headline, such as `Found 2 errors and 1 warning` or `No errors`."""
    errors, warnings = summary["errors"], summary["warnings"]
    if errors:
        also = f" and {counted(warnings, 'warning')}" if warnings else ""
        return f"Found {counted(errors, 'error')}{also}"
    none = "No errors to report" if summary.get("suppressed") else "No errors"
    return f"{none}, {counted(warnings, 'warning')}" if warnings else none


def verdict_colour(summary: Summary) -> str:
    """Return the name of the verdict's colour: `error`, `warning` or `good`."""
    if summary["errors"]:
        return "error"
    return "warning" if summary["warnings"] else "good"


def sample_counts(summary: Summary) -> str:
    """Return the sample counts in words, as in `12 samples: 9 feasible, 3 infeasible`.

    They are followed by what was left out on purpose.
    """
    counts: Mapping[str, Any] = summary
    kinds = [kind for kind in ("feasible", "infeasible", "unjudged") if counts[kind]]
    has_count = summary["samples"] or "calls" in summary  # a training has no input but its calls
    text = counted(summary["samples"], "sample") if has_count else "the input as a whole"
    if kinds == ["feasible"]:
        text += ", all feasible" if summary["samples"] > 1 else ", feasible"
    elif kinds:
        text += ": " + ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds)
    if summary.get("skipped"):
        text += f"; {counted(summary['skipped'], 'more row')} skipped"
    if summary.get("suppressed"):
        text += f"; {counted(summary['suppressed'], 'finding')} suppressed"
    return "; ".join([text, *counts.get("left_out", ())])


def split(summary: Summary) -> str:
    """Return a sentence on what --write-clean and --write-rejected wrote, if they were given."""
    done = summary.get("split")
    if not done:
        return ""
    clean = _amount(done["clean"], done["clean_hours"])
    rejected = _amount(done["rejected"], done["rejected_hours"])
    causes = ", ".join(
        f"{count:,} {code}" for code, count in done.get("rejected_by_code", {}).items()
    )
    return f"Clean: {clean}. Rejected: {rejected}{f' ({causes})' if causes else ''}."


def _amount(samples: int, hours: float | None) -> str:
    return counted(samples, "sample") + ("" if hours is None else f", {duration(hours)}")


def duration(hours: float) -> str:
    """Return a duration such as `1.5 hours`, in the largest unit that gives at least 1."""
    if hours >= 1:
        return f"{hours:,.1f} hours"
    return f"{hours * 60:.1f} minutes" if hours * 60 >= 1 else f"{hours * 3600:.1f} seconds"


def reduced_loss(summary: Summary) -> str:
    """Return `loss (mean): 1.2314`, or an empty string if the audit has no reduced loss."""
    reduction = summary.get("reduction", "none")
    if reduction == "none" or "loss" not in summary:
        return ""
    loss = summary["loss"]
    return f"loss ({reduction}): {'not finite' if loss is None else number(loss)}"


def number(value: float) -> str:
    """Format a number with four decimals, or with an exponent if it is tiny or huge."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.4e}"


def setting_rows(settings: Mapping[str, Any], notes: Iterable[str]) -> list[tuple[str, str]]:
    """Return (name, text) rows for the settings that have a value, followed by the notes."""
    rows = [(name.replace("_", " "), _in_words(value)) for name, value in settings.items()]
    return [(name, value) for name, value in rows if value] + [("note", note) for note in notes]


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={_in_words(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)
