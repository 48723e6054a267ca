"""The text output of `ctcaudit models`."""

from ctcaudit.report.documents import ModelEntry, ModelsBody
from ctcaudit.report.writers.layout import Palette, header, table


def render(body: ModelsBody, paint: Palette) -> str:
    """Return the tables of all presets or, if `body` has no `stage_kinds`, one rule in full."""
    if "stage_kinds" not in body:
        [model] = body["models"]
        settings = {name: value for name, value in model.items() if name != "notes"}
        return "\n".join(header("models", settings, model["notes"], paint))
    speech = [
        [model["name"], f"{model['frames_per_second']:g}", _blank(model), model["stages"]]
        for model in body["models"]
        if model["unit"] == "samples"
    ]
    text_lines = [
        [model["name"], str(model["fixed_frames"] or "by width"), _blank(model), model["stages"]]
        for model in body["models"]
        if model["unit"] == "pixels"
    ]
    stages = [[kind["example"], kind["meaning"]] for kind in body["stage_kinds"]]
    lines = [
        paint.bold("Speech, from samples at 16 kHz"),
        *table(["preset", "frames/s", "blank", "stages"], speech, "<><<", paint),
        "",
        paint.bold("Text lines, from pixels of width"),
        *table(["preset", "frames", "blank", "stages"], text_lines, "<><<", paint),
        "",
        paint.bold("Stages, for any other model (defaults in brackets; times=N repeats one)"),
        *table([], stages, "<<", paint),
        "",
        "--model also takes a Hugging Face folder or hub name, a trainer's configuration,",
        "and package.module:function. `ctcaudit models NAME` shows one rule with its caveats.",
    ]
    return "\n".join(lines)


def _blank(model: ModelEntry) -> str:
    return "pad id" if model["blank"] is None else str(model["blank"])
