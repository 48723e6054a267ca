"""`ctcaudit models`: the presets, or one rule in full."""

from functools import partial

from ctcaudit.audits.pipeline import Caller, Document
from ctcaudit.models import PRESETS, FrameRule
from ctcaudit.models.stages import KINDS, format_stages
from ctcaudit.options.commands import ModelsOptions
from ctcaudit.results.documents import ModelEntry, ModelsBody
from ctcaudit.trainers import make_rule
from ctcaudit.writers import models_text


def run(options: ModelsOptions, caller: Caller) -> Document:
    """With no model named, the kinds of stages are listed too."""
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
