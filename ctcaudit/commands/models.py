"""`ctcaudit models`: list the presets, or show one frame rule in full."""

from functools import partial

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.frame_rules import PRESETS, FrameRule
from ctcaudit.frame_rules.stages import KINDS, format_stages
from ctcaudit.options.commands import ModelsOptions
from ctcaudit.report.documents import ModelEntry, ModelsBody
from ctcaudit.report.writers import models_text
from ctcaudit.toolkits import make_rule


def run(options: ModelsOptions, caller: Caller) -> Document:
    """Describe the named model, or else list all presets and the kinds of stages."""
    if rule := make_rule(options.model, overrides=options.set):
        body = ModelsBody(models=[_entry(rule)])
    else:
        body = ModelsBody(
            models=list(map(_entry, PRESETS.values())),
            stage_kinds=[{"example": k.example, "meaning": k.meaning} for k in KINDS.values()],
        )
    return Document(body, partial(models_text.render, body))


def _entry(rule: FrameRule) -> ModelEntry:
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
