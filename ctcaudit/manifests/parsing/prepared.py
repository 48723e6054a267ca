"""Datasets that hold what a Hugging Face feature extractor gave, in place of the audio."""

from collections.abc import Collection
from dataclasses import replace

from ctcaudit.manifests.manifest import ManifestOptions
from ctcaudit.manifests.parsing.converter import Converter

ROLES = {"input_values": "samples", "input_features": "features"}
MASK = "attention_mask"
LENGTH, SUM = ".length", ".sum"  # after a column's name: of each of its lists

_INPUT_ROLES = {"audio", "samples", "features", "frames", "duration", "duration_ms", "rate"}
_TIME_ROLES = {"offset", "start", "end"}


def with_prepared_inputs(
    converter: Converter, lists: Collection[str], options: ManifestOptions
) -> Converter:
    """The model gets these arrays, whatever they came from. `lists` are the list columns."""
    column = next((name for name in ROLES if name in lists), None)
    if column is None or any(options.roles.get(role) for role in _INPUT_ROLES):
        return converter
    replaced = _INPUT_ROLES | _TIME_ROLES
    roles = {role: name for role, name in converter.roles.items() if role not in replaced}
    roles[ROLES[column]] = MASK + SUM if MASK in lists else column + LENGTH
    twins = tuple(twin for twin in converter.twins if twin[0] not in replaced)
    return replace(converter, roles=roles, twins=twins)
