"""The text output of `ctcaudit plan`."""

from ctcaudit.report.documents import CandidateEntry, PlanBody
from ctcaudit.report.writers.layout import Palette, header, table
from ctcaudit.report.writers.phrases import duration
from ctcaudit.util.wording import counted, escape_controls, shell_command


def render(plan: PlanBody, paint: Palette) -> str:
    """Return the settings, a line for each candidate, and the recommendation."""
    paragraphs = [
        header("plan", plan["settings"], plan["notes"], paint),
        _table(plan["candidates"], plan["recommended"], paint),
        _verdict(plan, paint),
    ]
    return "\n\n".join(map("\n".join, paragraphs))


def _table(rows: list[CandidateEntry], best: CandidateEntry | None, paint: Palette) -> list[str]:
    """Return the candidates' table. The frames come first, so that no user's text begins a line."""
    columns = {
        "mean frames": [_or_dash(row["mean_frames"], ",.1f") for row in rows],
        "setting": [escape_controls(row["name"]) for row in rows],
        "tokenizer": [escape_controls(row["tokenizer"]) for row in rows],
        "lost": [f"{row['lost']:,}" for row in rows],
        "share": [_percent(row["lost_share"]) for row in rows],
    }
    if any(row["hours"] for row in rows):
        columns["audio lost"] = [
            duration(r["lost_hours"]) if r["lost_hours"] else "-" for r in rows
        ]
    for name in ("skipped", "unjudged"):
        if any(row[name] for row in rows):
            columns[name] = [f"{row[name]:,}" for row in rows]
    columns[""] = [paint.good("<- coarsest that fits") if row is best else "" for row in rows]
    align = "".join("<" if title in ("setting", "tokenizer", "") else ">" for title in columns)
    return table(list(columns), list(zip(*columns.values(), strict=True)), align, paint)


def _verdict(plan: PlanBody, paint: Palette) -> list[str]:
    percent = f"{100 * plan['max_loss']:g}%"
    limit = f"at most {percent}" if plan["max_loss"] else "nothing"
    if best := plan["recommended"]:
        opening = paint.good(f"The coarsest setting that loses {limit}")
        return [f"{opening} is {_describe(best)}.", *_check_line(best)]
    measured = [row for row in plan["candidates"] if row["lost_share"] is not None]
    least = min(measured, key=lambda row: row["lost_share"] or 0.0)
    failure = (
        f"Every setting loses over {percent}" if plan["max_loss"] else "Every setting loses samples"
    )
    return [
        f"{paint.error(failure)}. The closest is {_describe(least)}.",
        *_check_line(least),
        "Try a finer setting or longer tokens, or allow some loss with --max-loss.",
    ]


def _describe(row: CandidateEntry) -> str:
    judged = counted(
        row["feasible"] + row["lost"], "judged sample" if row["unjudged"] else "sample"
    )
    setting = escape_controls(f"{row['name']} with {row['tokenizer']}")
    return f"{setting}: {row['lost']:,} of {judged} lost"


def _check_line(row: CandidateEntry) -> list[str]:
    flags = escape_controls(shell_command(row["arguments"]))
    return (
        [f"For the details, run 'ctcaudit check' with your common flags and {flags}"]
        if flags
        else []
    )


def _or_dash(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _percent(share: float | None) -> str:
    return "<0.01%" if share and share < 1e-4 else _or_dash(share, ".2%")
