"""The published JSON Schema. Later versions may add fields, so objects allow unknown ones."""

from typing import Any

from ctcaudit.results.codes import CODES
from ctcaudit.results.envelope import SCHEMA_VERSION

Schema = dict[str, Any]


def _field(kinds: str, description: str = "", **rules: Any) -> Schema:
    """`kinds` is a JSON type, or several separated by `|`."""
    types = kinds.split("|")
    described = {"description": description} if description else {}
    return {"type": types if len(types) > 1 else types[0], **described, **rules}


def _count(description: str = "") -> Schema:
    return _field("integer", description, minimum=0)


def _object(required: dict[str, Schema], optional: dict[str, Schema] | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _list(items: Schema, description: str = "") -> Schema:
    return _field("array", description, items=items)


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


_COUNTS = {
    "label_length": _field("integer|null", "Tokens in the label.", minimum=0),
    "repeats": _field("integer|null", "Equal adjacent pairs of token ids.", minimum=0),
    "min_frames": _field("integer|null", "label_length + repeats.", minimum=0),
    "frames": _field("integer|null", "The model's output length."),
}

_SUMMARY = _object(
    {
        "samples": _count("feasible + infeasible + unjudged."),
        "feasible": _count("Samples with at least min_frames frames."),
        "infeasible": _count("Samples with fewer."),
        "unjudged": _count("Samples whose frames or label are unknown."),
        "errors": _count("Error findings, listed or not."),
        "warnings": _count("Warning findings, listed or not."),
        "omitted": _count("Findings that are counted but not listed."),
        "by_code": _field(
            "object",
            "Findings of each code that occurred.",
            propertyNames=_defined("code"),
            additionalProperties=_field("integer", minimum=1),
        ),
    },
    {
        "suppressed": _count("Findings silenced by --select, --ignore or a baseline."),
        "skipped": _count("Rows that --unknown skip-sample discards; outside samples."),
        "loss": _field("number|null", "The reduced loss; null if any sample's is, or for none."),
        "split": _object(
            {
                "clean": _count("Samples that --write-clean keeps."),
                "rejected": _count("Samples that it drops."),
                "clean_hours": _field("number|null"),
                "rejected_hours": _field("number|null"),
            }
        ),
        "scored": _count("Samples that the model was run on."),
        "threshold": _field("number", "The misfit above which a sample is suspect-label."),
        "reduction": {"enum": ["mean", "sum", "none", "batch-mean"]},
    },
)

_FINDING = _object(
    {
        "code": _defined("code"),
        "severity": {"enum": ["error", "warning"]},
        "id": _field("string|null", "The sample's id; null for the whole dataset."),
        "index": _field("integer|null", "The sample's position, from 0.", minimum=0),
        "file": _field("string|null", "The manifest, as typed."),
        "line": _field("integer|null", "The physical line where the row starts.", minimum=1),
        "message": _field("string", "For people; its wording may change."),
        "hint": _field("string", "What to do."),
    },
    {
        **_COUNTS,
        "position": _field("integer|null", "The place in the label, from 0."),
        "frame": _field("integer|null", "The frame concerned, from 0."),
        "token": _field("string", "The token that a finding about the dataset concerns."),
        "count": _count("How often it occurs."),
    },
)

_SAMPLE = _object(
    {
        "id": _field("string", "The id column, else the media path, else the index."),
        "index": _count("The position, from 0, across manifests."),
        **_COUNTS,
        "feasible": _field("boolean|null", "Whether the frames suffice; null if unknown."),
    },
    {
        "loss": _field("number|null", "Unreduced. Null unless finite; 0 under --zero-infinity."),
        "status": {"enum": ["invalid", "nan", "inf", "ok"]},
        "misfit": _field("number|null", "How badly the label fits; samples are ranked by it."),
        "cer": _field("number|null", "The decoding's error rate against the label."),
        "decoded": _field("string|null", "The greedy decoding."),
    },
)

_SETTINGS = _field("object", "What was given or inferred. For people; keys vary with the input.")
_NOTES = _list(_field("string"), "Caveats that are not faults.")
_AUDIT = {
    "settings": _SETTINGS,
    "notes": _NOTES,
    "summary": _defined("summary"),
    "findings": _list(_defined("finding"), "The whole dataset's first, then in index order."),
}
_SAMPLES = {"samples": _list(_defined("sample"))}
_LOSSES = {
    "samples": _list(_defined("sample") | {"type": "object", "required": ["loss", "status"]})
}

_PRESET = _object(
    {
        "name": _field("string"),
        "summary": _field("string|null"),
        "unit": {"enum": ["samples", "features", "pixels"]},
        "sample_rate": _field("integer|null"),
        "stages": _field("string", "As --model takes them."),
        "frames_per_second": _field("number|null"),
        "fixed_frames": _field("integer|null"),
        "blank": _field("integer|string|null", "An id, or 'last'."),
        "notes": _NOTES,
    }
)

_BACKEND = _object(
    {
        "name": _field("string"),
        "status": {"enum": ["ok", "unavailable", "failed"]},
        "message": _field("string"),
        "hint": _field("string|null"),
    }
)

_CELL = _object(
    {
        "name": _field("string", "The candidate, for people."),
        "tokenizer": _field("string"),
        "arguments": _list(_field("string"), "The flags that give this setting to check."),
        "mean_frames": _field("number|null", "Per sample; the fewer, the coarser."),
        **{name: _count("As in check.") for name in ("samples", "feasible", "infeasible")},
        **{name: _count("As in check.") for name in ("unjudged", "skipped")},
        "lost": _count("infeasible + skipped."),
        "lost_share": _field("number|null", "lost / (lost + feasible)."),
        "hours": _field("number|null"),
        "lost_hours": _field("number|null"),
        "within_limit": _field("boolean"),
    }
)

_PLAN = {
    "max_loss": _field("number", "--max-loss as a share of 1."),
    "candidates": _list(_CELL, "The coarsest first."),
    "recommended": _CELL | {"type": ["object", "null"]},
}

_SPAN = _object(
    {
        "position": _count("Of the token in the label; for a blank, of the token after it."),
        "token": _field("string|null", "Null for a blank."),
        "start": _count("The first frame."),
        "stop": _count("One past the last frame."),
        "confidence": _field("number|null", "Its mean probability on those frames."),
        "cost": _field("number|null", "Minus the sum of its log-probabilities there."),
        "decoded": _list(_field("string"), "The greedy decoding of those frames."),
    }
)

_TOKEN = _object(
    {
        "token": _field("string"),
        "id": _field("integer|null", "Null without a vocabulary."),
        "repeat": _field("boolean", "Whether its id equals the one before."),
    }
)

_FIX = {
    "frames": _count("The frames that are lacking."),
    "unit": {"enum": ["samples", "features", "pixels", None]},
    "add": _field("integer|null", "The least input to add; null if none helps, or it is unknown."),
    "seconds": _field("number|null"),
}
_DECODING = {
    "ids": _list(_field("integer")),
    "text": _field("string"),
    "label_text": _field("string"),
    "cer": _field("number"),
}
_ALIGNMENT = {
    "loss": _field("number|null", "Of the best path alone."),
    "spans": _list(_SPAN),
    "costliest": _list(_SPAN),
}
_EXPLAIN = _object(
    {
        "settings": _SETTINGS,
        "notes": _NOTES,
        "sample": _defined("sample"),
        "findings": _list(_defined("finding")),
        "tokens": _list(_TOKEN),
    },
    {
        "stages": _list(_object({"stage": _field("string"), "size": _count()})),
        **{
            name: _object(fields) | {"type": ["object", "null"]}
            for name, fields in (("fix", _FIX), ("decoding", _DECODING), ("alignment", _ALIGNMENT))
        },
    },
)

# What each command's document holds besides the envelope.
_BODIES = {
    "check": _object(_AUDIT, _SAMPLES),
    "loss": _object(_AUDIT | _LOSSES),
    "score": _object(_AUDIT | _LOSSES),
    "plan": _object({"settings": _SETTINGS, "notes": _NOTES} | _PLAN),
    "explain": _EXPLAIN,
    "models": _object({"models": _list(_PRESET)}),
    "doctor": _object(
        {"versions": _field("object"), "threads": _count(), "backends": _list(_BACKEND)}
    ),
}


def report_schema() -> Schema:
    envelope = {
        "schema_version": {"const": SCHEMA_VERSION},
        "tool": _object({"name": {"const": "ctcaudit"}, "version": _field("string")}),
        "command": _field("string|null", "Null if no known command was named."),
        "ok": _field("boolean", "The command ran, and there is no error finding."),
    }
    failure = {
        "ok": {"const": False},
        "error": _object({"message": _field("string"), "hint": _field("string|null")}),
    }
    bodies = [
        {"if": {"properties": {"command": {"const": command}}}, "then": body}
        for command, body in _BODIES.items()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ctcaudit report",
        **_object(envelope),
        "if": {"required": ["error"]},
        "then": _object(failure),
        "else": {"allOf": bodies},
        "$defs": {
            "code": {"enum": list(CODES)},
            "summary": _SUMMARY,
            "finding": _FINDING,
            "sample": _SAMPLE,
        },
    }
