"""Build a trainer from --model or one of its shortcuts."""

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS, FrameRule
from ctcaudit.frame_rules.function import FunctionStep
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE, custom_rule, time_rule
from ctcaudit.frame_rules.stages import KINDS, SYNTAX_HINT, parse_stages
from ctcaudit.toolkits.config import Config, Overrides, parse_overrides, parse_yaml
from ctcaudit.toolkits.trainer import ModelRequest, Trainer
from ctcaudit.util.hub import ModelFiles, download_settings, is_hub_name, read_json_object
from ctcaudit.util.text import read_text
from ctcaudit.util.user_code import names_function
from ctcaudit.util.wording import quoted

Model = str | os.PathLike[str] | Callable[..., Any]

# The modules that are tried, in order. Each has `load(request)`, which returns a `Trainer`, or None
# for another toolkit's model. They are imported on demand, to keep the start of a command quick.
TOOLKITS = (
    *("huggingface", "nemo", "wenet", "espnet", "icefall", "fairseq", "deepspeech"),
    *("paddleocr", "tesseract", "kraken", "pylaia", "deep_text", "crnn"),
)

_FIRST_STAGE = re.compile(r"(?:^|\s)\w+:\s*\w*\s*=")
_LARGEST_OPTION = 1_000_000_000


def make_trainer(
    model: Model | None = None,
    *,
    frames: int | None = None,
    stride: int | None = None,
    frame_ms: float | None = None,
    sample_rate: int | None = None,
    height: int | None = None,
    overrides: Overrides = (),
    max_label_length: int | None = None,
) -> Trainer | None:
    """Return the trainer that these options describe, or None if they describe none.

    The arguments are the flags of the same names, and `overrides` are the values of --set.
    """
    sources = {"--model": model, "--frames": frames, "--stride": stride, "--frame-ms": frame_ms}
    given = [flag for flag, value in sources.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each set the frames", "Give only one of them.")
    numbers = {**sources, "--model": None, "--sample-rate": sample_rate, "--height": height}
    for flag, value in numbers.items():
        _require_positive(flag, value)

    config = Config("", {}, overrides=parse_overrides(overrides))
    if config.overrides and (model is None or callable(model)):
        raise InputError(
            "--set changes a model's configuration, and none is named",
            "Name it with --model, or leave out --set.",
        )
    rate = sample_rate or DEFAULT_SAMPLE_RATE
    if callable(model):
        trainer = Trainer(rule=custom_rule(str(FunctionStep(model)), (FunctionStep(model),), rate))
    elif model is not None:
        request = ModelRequest(
            name=os.fspath(model).strip(),
            config=config,
            sample_rate=sample_rate,
            max_label_length=max_label_length,
        )
        trainer = _model_and_stages(request, rate)
        replace(config, name=request.name).refuse_unknown_overrides()
    elif frames is not None:
        return Trainer(rule=custom_rule(f"--frames {frames}", parse_stages(f"fixed:w={frames}")))
    elif stride is not None:
        stages = parse_stages(f"div:s={stride}")
        trainer = Trainer(rule=FrameRule(f"--stride {stride}", ("features", "pixels"), stages))
    elif frame_ms is not None:
        trainer = Trainer(rule=time_rule(frame_ms, rate))
    elif sample_rate is None and height is None:
        return None
    else:
        flag, shortcut = ("--height", "--stride") if height else ("--sample-rate", "--frame-ms")
        raise InputError(
            f"{flag} describes a model's input, and no model is named",
            f"Add --model or {shortcut}, or leave out {flag}.",
        )
    return replace(trainer, rule=_with_height(_with_sample_rate(trainer.rule, sample_rate), height))


def make_rule(model: Model | None = None, **options: Any) -> FrameRule | None:
    """Return the frame rule of the trainer that `make_trainer` builds from the same arguments."""
    trainer = make_trainer(model, **options)
    return trainer.rule if trainer else None


def _require_positive(flag: str, value: Any) -> None:
    if value is None:
        return
    kind = "number" if flag == "--frame-ms" else "whole number"
    if not 0 < value <= _LARGEST_OPTION or (kind == "whole number" and value != int(value)):
        raise InputError(f"{flag} is {value}", f"Give a {kind} above 0, up to a billion.")


def _model_and_stages(request: ModelRequest, rate: int) -> Trainer:
    text = request.name
    stage = None if os.path.exists(text) else _FIRST_STAGE.search(text)
    head, tail = (text[: stage.start()].strip(), text[stage.start() :]) if stage else (text, "")
    stages = parse_stages(tail)
    if stages and not head:
        return Trainer(rule=custom_rule(" ".join(tail.split()), stages, rate))
    trainer = _named_model(_resolve_name(replace(request, name=head)), rate)
    if not stages:
        return trainer
    if stages[0].kind == "resize":
        raise InputError("resize cannot follow a model", "Use --height, or write out all stages.")
    rule = replace(trainer.rule, name=" ".join(text.split()), stages=trainer.rule.stages + stages)
    return replace(trainer, rule=rule)


def _resolve_name(request: ModelRequest) -> ModelRequest:
    """Fill in the preset, or the file and its content, that the request's name refers to."""
    name, path = request.name, Path(os.path.expanduser(request.name))
    config = replace(request.config, name=name).with_content({})
    # A folder that merely shares a preset's name, such as a dataset in `kraken/`, is no model.
    if name and os.path.isfile(path / "config.json"):
        path = path / "config.json"
    elif name.lower() in PRESETS:
        return replace(request, config=config, preset=PRESETS[name.lower()])
    elif not (name and os.path.exists(path)):
        if not is_hub_name(name):
            return replace(request, config=config)
        path = download_settings(name).folder / "config.json"
    config, files = replace(config, folder=path.parent), None
    if path.suffix.lower() == ".json" and not path.is_dir():
        files = ModelFiles(name, path.parent)
        config = config.with_content(read_json_object(path) if path.exists() else {})
    elif path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        config = config.with_content(parse_yaml(read_text(path)[0], name))
        config.refuse_inherited_settings()
    return replace(request, config=config, path=path, files=files)


def _named_model(request: ModelRequest, rate: int) -> Trainer:
    name = request.name
    for toolkit in TOOLKITS:
        if trainer := import_module(f"ctcaudit.toolkits.{toolkit}").load(request):
            return replace(trainer, files=(*trainer.files, *filter(None, [request.path])))
    if request.preset:
        return Trainer(rule=request.preset)
    if request.files:
        raise InputError(f"{name} has no model_type, so its frames are not known", SYNTAX_HINT)
    if request.path:
        raise InputError(
            f"--model {name} is not a config.json, a folder that holds one, or the training "
            "configuration of a known toolkit",
            SYNTAX_HINT,
        )
    if name.partition(":")[0] in KINDS:
        parse_stages(name)  # raises, and says what the stage lacks
    if names_function(name):
        return Trainer(rule=custom_rule(name, (FunctionStep(name),), rate))
    close = difflib.get_close_matches(name.lower(), PRESETS, 1)
    raise InputError(
        f"--model {quoted(name)} is not a preset, an existing path, a hub name or a list of stages",
        f"Did you mean {close[0]}? `ctcaudit models` lists the presets." if close else SYNTAX_HINT,
    )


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
