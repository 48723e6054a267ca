"""Open the runner that --model names: an ONNX file, a function or a Hugging Face model."""

import os

from ctcaudit.errors import InputError, import_extra
from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.inference.runners.function import FunctionRunner
from ctcaudit.inference.runners.huggingface import HuggingFaceRunner
from ctcaudit.inference.runners.onnx_file import OnnxRunner, open_onnx
from ctcaudit.inference.runners.runner import Runner
from ctcaudit.options.groups import ModelRunOptions
from ctcaudit.toolkits import make_rule
from ctcaudit.toolkits.config import Config, parse_overrides
from ctcaudit.util.hub import is_hub_name
from ctcaudit.util.user_code import import_function, names_function
from ctcaudit.util.wording import quoted


def open_runner(name: str, options: ModelRunOptions) -> tuple[Runner, FrameRule | None]:
    """Return the model's runner and, for a Hugging Face model, the rule for its frame counts."""
    if name.lower().endswith(".onnx"):
        return open_onnx(name, options), None
    if names_function(name) and not os.path.exists(name):
        import_function(name, "--model")
        rate = options.sample_rate or DEFAULT_SAMPLE_RATE
        device = "cpu" if options.device == "auto" else options.device
        return FunctionRunner(name, rate, options.input or "logits", device), None
    if is_hub_name(name) and not os.path.exists(name):
        import_extra("huggingface_hub", "score", name)  # `hf` alone would not be enough
    rule = make_rule(name, overrides=options.set)
    if rule is None or rule.files is None or rule.name != rule.files.name:
        raise InputError(
            f"--model {name} gives only a number of frames, and this command runs a real model",
            "Name a Hugging Face CTC model, such as facebook/wav2vec2-base-960h, or its folder; an "
            "ONNX file; or a function, as in my_module:my_function.",
        )
    saved = Config(name, rule.files.settings("config.json"))
    for path, value in parse_overrides(options.set).items():
        if (key := path.lstrip("+")) != "target_lang" and saved.get(key) != value:
            raise InputError(
                f"--set {quoted(path)}: {name} was trained and saved with another value",
                "Leave that out. Only target_lang can change once a model has its weights.",
            )
    return HuggingFaceRunner(rule, options.device, options.threads), rule


def runner_notes(runner: Runner, options: ModelRunOptions) -> list[str]:
    """Return notes on how the model gets its input, and on flags that do not apply to it.

    Such a flag is not an error, because a config file may set it for another command.
    """
    names: tuple[str, ...] = () if isinstance(runner, OnnxRunner) else ("height", "pixel_range")
    if isinstance(runner, HuggingFaceRunner):
        names += ("input",) + ("sample_rate",) * (options.sample_rate != runner.sample_rate)
    given = [name.replace("_", "-") for name in names if getattr(options, name) is not None]
    given += ["set"] * bool(options.set and not isinstance(runner, HuggingFaceRunner))
    notes = [f"--{flag} does not apply to {runner.name}, and is not used" for flag in given]
    line = runner.line if isinstance(runner, OnnxRunner) else None
    if line and line.width and not line.paddle:
        notes.append(f"each line is stretched to the model's width, {line.width}")
    return notes
