"""The trainer of PyLaia, from the preset or the configuration of `pylaia-htr-create-model`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.manifests import ManifestOptions
from ctcaudit.toolkits.config import Config
from ctcaudit.toolkits.inputs import Inputs, sped_up
from ctcaudit.toolkits.text_filters import empty_labels
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, ModelRequest, Risk, Samples, Trainer

_DEFAULT_LAYERS = {
    "cnn_kernel_size": [3, 3, 3, 3],
    "cnn_stride": [1, 1, 1, 1],
    "cnn_dilation": [1, 1, 1, 1],
    "cnn_poolsize": [2, 2, 2, 0],
}
_HEIGHT, _WIDTH = 0, 1


@dataclass(frozen=True, kw_only=True)
class PyLaia(Trainer):
    """The PyLaia trainer, which never scales an image.

    symbols:      the table that the configuration names, or None for the preset.
    fixed_height: what its images must measure across the writing, or 0 for any size.
    vertical:     whether its frames are the rows of an image.
    """

    symbols: Path | None = None
    fixed_height: int = 0
    vertical: bool = False

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Read each transcript as space-separated tokens if there is a table of symbols."""
        return replace(options, token_tables=self.symbols is not None)

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Swap width and height for vertical text."""
        if not (self.vertical and (images := inputs.pictures)):
            return inputs
        return replace(inputs, pictures=replace(images, width=images.height, height=images.width))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler that rejects unlisted tokens, even if the table has `<unk>`."""
        if flags.vocab is None and self.symbols and not self.symbols.is_file():
            raise InputError(
                f"the table of symbols, {self.symbols}, is not found",
                "Run ctcaudit where you run PyLaia, or name the table with --vocab.",
            )
        labeler = super().labeler(flags.with_defaults(vocab=self.symbols), default)
        if labeler.vocabulary is None or flags.unknown is not None:
            return labeler
        return replace(labeler, vocabulary=replace(labeler.vocabulary, unknown=None))

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop empty labels. PyLaia also skips infeasible samples, but `check` reports those."""
        return empty_labels(samples)

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the frames that images of another height will have at `fixed_input_height`."""
        if not self.fixed_height or samples.rule.needs_height or not samples.inputs.pictures:
            return
        width, height = samples.inputs.pictures.as_loaded(exif=False)
        other = (height > 0) & (height != self.fixed_height)
        scaled = sped_up(width, samples.speed) * self.fixed_height // np.maximum(height, 1)
        frames = np.where(other, samples.rule.frames(scaled), -1)
        need = f"a height of {self.fixed_height:,}, as fixed_input_height demands"
        hint = f"--height {self.fixed_height} judges the images as they will be once scaled."
        yield Risk(f"at {need}", hint, frames)
        fits = frames >= samples.labels.required
        yield EstimatedFrames(f"the image has yet to be scaled to {need}", hint, other & fits)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for the preset or a configuration, whose network is under `crnn`."""
    config = request.config
    is_config = request.path is not None and config.has("syms")
    if not (is_config or request.is_preset("pylaia")):
        return None
    if is_config and config.has("tr_txt_table") and not config.has("crnn"):
        raise InputError(
            f"{config.name} is for pylaia-htr-train-ctc, and does not describe the network",
            "Name the configuration of pylaia-htr-create-model, and give img_dirs as --root. "
            "For the default network, --model pylaia will do.",
        )
    vertical = config.switch("crnn.vertical_text")
    fixed_height = config.whole("fixed_input_height", 0, least=0)
    along, across = (_HEIGHT, _WIDTH) if vertical else (_WIDTH, _HEIGHT)
    rule = request.preset or request.rule(units=("pixels",), blank=0)
    rule = replace(rule, stages=parse_stages(_stages(config, along)))
    least = _least_size(_stages(config, across))
    if fixed_height and not vertical:  # if all images have one height, narrow ones are padded
        padding = parse_stages(f"pad:w={max(least, _least_size(_stages(config, along)))}")
        rule = replace(rule, stages=padding + rule.stages)
    symbols = config.file("syms") or (Path(str(config.get("syms"))) if config.get("syms") else None)
    return PyLaia(
        rule=replace(rule, min_height=least) if config.root else request.preset or rule,
        toolkit="PyLaia",
        files=(symbols,) if symbols else (),
        symbols=symbols,
        fixed_height=fixed_height,
        vertical=vertical,
    )


def _stages(config: Config, axis: int) -> str:
    """Return the stages of the convolutional blocks that change the length along `axis`."""
    settings = {name: _pairs(config, name) for name in _DEFAULT_LAYERS}
    if uneven := [name for name in settings if len(settings[name]) != len(settings["cnn_stride"])]:
        raise config.refusal(f"crnn.{uneven[0]}", "Give every cnn_ list one entry for each block.")
    stages = []
    for kernel, stride, dilation, pool in zip(*settings.values(), strict=True):
        k, s, d = kernel[axis], stride[axis], dilation[axis]
        if s > 1 or k % 2 == 0:
            stages.append(f"conv:k={k},s={s},p={(k - 1) // 2 * d},d={d}")
        if pool[_HEIGHT] * pool[_WIDTH] > 1 and pool[axis] > 1:
            stages.append(f"pool:k={pool[axis]}")
    return " ".join(stages)


def _pairs(config: Config, name: str) -> list[tuple[int, int]]:
    """Return a setting's (height, width) for each block. A single number sets both."""
    key, least = f"crnn.{name}", int(name != "cnn_poolsize")
    if config.get(key) is None:
        return [(size, size) for size in _DEFAULT_LAYERS[name]]
    blocks = (config.wholes(f"{key}.{n}", [1], least) for n in range(config.count(key)))
    return [(sizes[0], sizes[-1]) for sizes in blocks]


def _least_size(stages: str) -> int:
    return FrameRule("", ("pixels",), parse_stages(stages)).smallest_input(1) or 1
