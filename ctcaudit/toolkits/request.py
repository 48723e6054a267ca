"""What `--model` names, worked out once for all the toolkits that may recognise it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.toolkits.config import Config
from ctcaudit.util.hub import ModelFiles


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """A `--model` value, less any stages after it, and the flags that win over its settings.

    name:   as the user typed it. It may be a toolkit's own notation, such as a VGSL string.
    preset: the rule of the preset of that name, if there is one.
    path:   the file or folder of that name, if there is one.
    config: the content of a YAML or JSON file, with --set applied. Otherwise it holds
            only the values of --set, so that a preset can take some too.
    files:  the folder that a JSON config lies in, or was downloaded to.
    """

    name: str
    config: Config
    preset: FrameRule | None = None
    path: Path | None = None
    files: ModelFiles | None = None
    sample_rate: int | None = None
    height: int | None = None
    max_label_length: int | None = None

    def is_preset(self, *names: str) -> bool:
        """Whether it is one of these presets."""
        return self.preset is not None and self.preset.name in names

    def rule(self, *stages: str, **fields: Any) -> FrameRule:
        """A rule from stages that a config implies. It takes samples unless `units` is given."""
        fields = {"units": ("samples",), "inferred": True, **fields}
        return FrameRule(self.name, stages=parse_stages(" ".join(stages)), **fields)
