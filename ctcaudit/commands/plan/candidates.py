"""The settings that `plan` compares. Each is a set of flags for `check`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS, FrameRule
from ctcaudit.frame_rules.stages import Stage, format_stages
from ctcaudit.options.commands import PlanOptions
from ctcaudit.options.groups import FrameOptions
from ctcaudit.sources.manifest.settings import named_trainer
from ctcaudit.toolkits import Trainer
from ctcaudit.util.wording import quoted, shell_command

_SIZING_KINDS = ("resize", "fixed")


@dataclass(frozen=True)
class Candidate:
    """One setting, as options of `check`. With no flags, the frames column is used."""

    name: str
    flags: dict[str, Any]

    @cached_property
    def trainer(self) -> Trainer | None:
        """Return the trainer that `check` would build from the flags."""
        return named_trainer(FrameOptions(**self.flags))

    @property
    def rule(self) -> FrameRule | None:
        """Return the trainer's frame rule."""
        return self.trainer.rule if self.trainer else None


def as_arguments(flags: dict[str, Any]) -> list[str]:
    """Return the command-line words for flags: `{"frame_ms": 40.0}` gives `--frame-ms 40`."""
    return [
        word
        for name, values in flags.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
        for word in (f"--{name.replace('_', '-')}", str(_plain(value)))
    ]


def named_candidates(options: PlanOptions) -> list[Candidate]:
    """Return the candidates of --model, --stride, --frame-ms and --frames, at each --width."""
    shared = {"height": options.height, "sample_rate": options.sample_rate}
    lists = {"stride": options.stride, "frame_ms": options.frame_ms, "frames": options.frames}
    widths = options.width
    if options.set and not options.model:
        raise InputError("--set changes a model's configuration", "Name the model with --model.")
    configured = {"set": options.set, **shared}
    found = [
        Candidate(name, {"model": name, **configured}) for name in dict.fromkeys(options.model)
    ]
    for flag, text in lists.items():
        for value in _numbers(flag, text, float if flag == "frame_ms" else int):
            found.append(
                Candidate(shell_command(as_arguments({flag: value})), {flag: value, **shared})
            )
    if widths is None:
        return found
    if not found:
        raise InputError(
            "--width does not say how the model subsamples an image",
            "Add --model, as in --model crnn, or --stride 4.",
        )
    sized = [_at_width(each, width) for each in found for width in _numbers("width", widths, int)]
    return list({each.name: each for each in sized}.values())


def preset_candidates(shared: dict[str, Any]) -> list[Candidate]:
    """Return a candidate for every preset, with the `shared` flags."""
    return [Candidate(name, {"model": name, **shared}) for name in PRESETS]


def _at_width(candidate: Candidate, width: int) -> Candidate:
    """Return the candidate for images that are all stretched or padded to `width`."""
    assert candidate.trainer is not None
    rule, flags = candidate.trainer.rule, candidate.flags
    if (changes := candidate.trainer.width_overrides(width)) is not None:
        name = f"{candidate.name} at {f'width {width}' if changes else 'any width'}"
        return Candidate(name, flags | {"set": [*flags["set"], *changes]})
    plain_stages = all(isinstance(stage, Stage) for stage in rule.stages)
    if "pixels" not in rule.units or not plain_stages or "frames" in candidate.flags:
        raise InputError(
            f"--width does not apply to {candidate.name}",
            "Use it with --stride, an OCR preset or a list of stages.",
        )
    layers = tuple(stage for stage in rule.stages if stage.kind not in _SIZING_KINDS)
    stages = f"fixed:w={width} {format_stages(layers)}".strip()
    return Candidate(f"{candidate.name} at width {width}", {"model": stages})


def _numbers(flag: str, text: str | None, kind: type) -> list[Any]:
    if text is None:
        return []
    try:
        return list(dict.fromkeys(kind(word) for word in text.split(",")))
    except ValueError:
        raise InputError(
            f"--{flag.replace('_', '-')} {quoted(text)} is not a list of "
            + ("whole numbers" if kind is int else "numbers"),
            "Separate them with commas, as in 4,8.",
        ) from None


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
