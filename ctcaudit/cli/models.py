"""`ctcaudit models`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ctcaudit.cli.document import DocumentFlags, emit
from ctcaudit.cli.groups import option_groups
from ctcaudit.writers import layout

if TYPE_CHECKING:
    from ctcaudit.models import FrameRule

Entry = dict[str, Any]


@option_groups
def models(
    output: DocumentFlags,
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="Show this one in full: whatever --model takes."),
    ] = None,
) -> None:
    """List the presets of --model, with their stages and frames per second.

    Examples:
        ctcaudit models
        ctcaudit models paddleocr
        ctcaudit models conf/train_conformer.yaml --json
    """
    from ctcaudit.models import PRESETS, make_rule
    from ctcaudit.models.stages import KINDS

    rule = make_rule(model)
    entries = [_entry(each) for each in ([rule] if rule else PRESETS.values())]
    stages = [[kind.example, kind.meaning] for kind in KINDS.values()]

    def text(paint: layout.Palette) -> str:
        return "\n".join(_details(entries[0], paint) if rule else _listing(entries, stages, paint))

    emit(output, "models", {"models": entries}, text)


def _entry(rule: "FrameRule") -> Entry:
    from ctcaudit.models.stages import format_stages

    rate = rule.frames_per_second
    return {
        "name": rule.name,
        "summary": rule.summary or None,
        "unit": rule.unit,
        "sample_rate": rule.sample_rate if rule.unit == "samples" else None,
        "stages": format_stages(rule.stages),
        "frames_per_second": None if rate is None else round(rate, 3),
        "fixed_frames": rule.constant,
        "blank": rule.blank,
        "notes": list(rule.caveats),
    }


def _details(entry: Entry, paint: layout.Palette) -> list[str]:
    settings = {key: value for key, value in entry.items() if key != "notes"}
    return layout.header("models", settings, entry["notes"], paint)


def _listing(entries: list[Entry], stages: list[list[str]], paint: layout.Palette) -> list[str]:
    audio = [
        [entry["name"], f"{entry['frames_per_second']:g}", _blank(entry), entry["stages"]]
        for entry in entries
        if entry["unit"] == "samples"
    ]
    images = [
        [entry["name"], str(entry["fixed_frames"] or "by width"), _blank(entry), entry["stages"]]
        for entry in entries
        if entry["unit"] == "pixels"
    ]
    return [
        paint.bold("Speech, from samples at 16 kHz"),
        *layout.table(["preset", "frames/s", "blank", "stages"], audio, "<><<", paint),
        "",
        paint.bold("Text lines, from pixels of width"),
        *layout.table(["preset", "frames", "blank", "stages"], images, "<><<", paint),
        "",
        paint.bold("Stages, for any other model (defaults in brackets; times=N repeats one)"),
        *layout.table([], stages, "<<", paint),
        "",
        "--model also takes a Hugging Face folder or hub name, a NeMo, ESPnet or WeNet YAML file,",
        "and package.module:function. `ctcaudit models NAME` shows one rule with its caveats.",
    ]


def _blank(entry: Entry) -> str:
    return "pad id" if entry["blank"] is None else str(entry["blank"])
