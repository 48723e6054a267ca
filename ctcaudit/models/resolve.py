"""Turns --model, or one of its shortcuts, into a frame rule."""

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.files.hub import ModelFiles, download_settings, is_hub_name
from ctcaudit.models.function import FunctionStep
from ctcaudit.models.hf_config import rule_from_config
from ctcaudit.models.presets import PRESETS
from ctcaudit.models.recipes import rule_from_recipe
from ctcaudit.models.rule import DEFAULT_SAMPLE_RATE, FrameRule, Step, Unit
from ctcaudit.models.stages import FEATURE_KINDS, KINDS, SYNTAX_HINT, Sizes, parse_stages
from ctcaudit.support.user_code import names_function
from ctcaudit.wording import quoted

Model = str | os.PathLike[str] | Callable[..., Any]

_ANY_UNIT: tuple[Unit, ...] = ("samples", "features", "pixels")
_FIRST_STAGE = re.compile(r"(?:^|\s)\w+:\s*\w*\s*=")
_LARGEST_OPTION = 1_000_000_000


def make_rule(
    model: Model | None = None,
    *,
    frames: int | None = None,
    stride: int | None = None,
    frame_ms: float | None = None,
    sample_rate: int | None = None,
    height: int | None = None,
) -> FrameRule | None:
    """The rule that the options of the same names describe, or None if they give none."""
    sources = {"--model": model, "--frames": frames, "--stride": stride, "--frame-ms": frame_ms}
    given = [flag for flag, value in sources.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each set the frames", "Give only one of them.")
    numbers = {**sources, "--model": None, "--sample-rate": sample_rate, "--height": height}
    for flag, value in numbers.items():
        _require_positive(flag, value)

    if model is not None:
        rule = _model_rule(model, sample_rate)
    elif frames is not None:
        return FrameRule(f"--frames {frames}", _ANY_UNIT, parse_stages(f"fixed:w={frames}"))
    elif stride is not None:
        stages = parse_stages(f"div:s={stride}")
        rule = FrameRule(f"--stride {stride}", ("features", "pixels"), stages)
    elif frame_ms is not None:
        rule = _time_rule(frame_ms, sample_rate or DEFAULT_SAMPLE_RATE)
    elif sample_rate is None and height is None:
        return None
    else:
        flag, shortcut = ("--height", "--stride") if height else ("--sample-rate", "--frame-ms")
        raise InputError(
            f"{flag} describes a model's input, and no model is named",
            f"Add --model or {shortcut}, or leave out {flag}.",
        )
    return _with_height(_with_sample_rate(rule, sample_rate), height)


def _require_positive(flag: str, value: Any) -> None:
    if value is None:
        return
    kind = "number" if flag == "--frame-ms" else "whole number"
    if not 0 < value <= _LARGEST_OPTION or (kind == "whole number" and value != int(value)):
        raise InputError(f"{flag} is {value}", f"Give a {kind} above 0, up to a billion.")


def _model_rule(model: Model, sample_rate: int | None) -> FrameRule:
    rate = sample_rate or DEFAULT_SAMPLE_RATE
    if callable(model):
        return _own_rule(str(FunctionStep(model)), (FunctionStep(model),), rate)
    text = os.fspath(model).strip()
    stage = None if os.path.exists(text) else _FIRST_STAGE.search(text)
    head, tail = (text[: stage.start()].strip(), text[stage.start() :]) if stage else (text, "")
    stages = parse_stages(tail)
    if stages and not head:
        return _own_rule(" ".join(tail.split()), stages, rate)
    rule = _named_rule(head, rate)
    if not stages:
        return rule
    if stages[0].kind == "resize":
        raise InputError("resize cannot follow a model", "Use --height, or write out all stages.")
    return replace(rule, name=" ".join(text.split()), stages=rule.stages + stages)


def _named_rule(name: str, rate: int) -> FrameRule:
    path = Path(os.path.expanduser(name))
    # A folder that merely shares a preset's name, such as a dataset in `kraken/`, is no model.
    if os.path.isfile(path / "config.json") and name:
        return rule_from_config(ModelFiles(name, path), "config.json")
    if name.lower() in PRESETS:
        return PRESETS[name.lower()]
    if os.path.isfile(path) and path.suffix.lower() == ".json":
        return rule_from_config(ModelFiles(name, path.parent), path.name)
    if os.path.isfile(path) and path.suffix.lower() in (".yaml", ".yml"):
        return rule_from_recipe(name, path)
    if name and os.path.exists(path):
        raise InputError(
            f"--model {name} is not a config.json, a folder that holds one, or a YAML recipe",
            SYNTAX_HINT,
        )
    if is_hub_name(name):
        return rule_from_config(download_settings(name), "config.json")
    if name.partition(":")[0] in KINDS:
        parse_stages(name)  # raises, and says what the stage lacks
    if names_function(name):
        return _own_rule(name, (FunctionStep(name),), rate)
    close = difflib.get_close_matches(name.lower(), PRESETS, 1)
    raise InputError(
        f"--model {quoted(name)} is not a preset, an existing path, a hub name or a list of stages",
        f"Did you mean {close[0]}? `ctcaudit models` lists the presets." if close else SYNTAX_HINT,
    )


def _own_rule(name: str, stages: tuple[Step, ...], rate: int) -> FrameRule:
    """A rule from the user's stages or function. Its first step may settle its unit."""
    units = _ANY_UNIT
    if stages[0].kind in FEATURE_KINDS:
        units = ("samples",)
    elif stages[0].kind in ("resize", "image-function"):
        units = ("pixels",)
    return FrameRule(name, units, stages, rate)


@dataclass(frozen=True)
class _TimeStep:
    """Like the stage `div`, but a frame need not be a whole number of samples."""

    samples: Fraction
    kind = "time"

    def __str__(self) -> str:
        return f"div:s={float(self.samples):g}"

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        return sizes * self.samples.denominator // self.samples.numerator


def _time_rule(frame_ms: float, rate: int) -> FrameRule:
    samples = max(Fraction(frame_ms * rate / 1000).limit_denominator(10_000), Fraction(1, 10_000))
    caveat = "real models differ by a frame or two, which --model counts exactly"
    name = f"--frame-ms {frame_ms:g}, approximate"
    return FrameRule(name, ("samples",), (_TimeStep(samples),), rate, caveats=(caveat,))


def _with_sample_rate(rule: FrameRule, sample_rate: int | None) -> FrameRule:
    if sample_rate is None:
        return rule
    if "samples" not in rule.units:
        raise InputError(f"{rule.name} does not take audio samples", "Leave out --sample-rate.")
    if sample_rate != rule.sample_rate:
        raise InputError(
            f"{rule.name} takes audio at {rule.sample_rate} Hz, not {sample_rate} Hz",
            "Leave out --sample-rate: clips at other rates are counted as resampled. For a model "
            "that runs at another rate, give its stages (see `ctcaudit models`).",
        )
    return replace(rule, units=("samples",))


def _with_height(rule: FrameRule, height: int | None) -> FrameRule:
    if height is None:
        return rule
    if "pixels" not in rule.units:
        raise InputError(f"{rule.name} does not take images", "Leave out --height.")
    resize = parse_stages(f"resize:h={height}")
    if rule.stages[:1] == resize:
        return rule
    if rule.needs_height or rule.constant is not None:
        raise InputError(
            f"{rule.name} sets the size of its images itself",
            "Leave out --height, or give the model's stages (see `ctcaudit models`).",
        )
    name = f"{rule.name} at height {height}"
    return replace(rule, name=name, units=("pixels",), stages=resize + rule.stages, min_height=1)
