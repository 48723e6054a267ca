"""The trainer of kraken's `ketos train`, from the preset, a VGSL string or a YAML file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.stages import parse_stages
from ctcaudit.labels import FunctionTokenizer, Labeler, LabelOptions
from ctcaudit.labels.normalize import CleaningStep
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.toolkits import vgsl
from ctcaudit.toolkits.inputs import Inputs
from ctcaudit.toolkits.kraken.lines import SHORTEST_BASELINE, Fault, StraightLines, straighten
from ctcaudit.toolkits.kraken.text import cleaning_steps, displayed, read_codec, reordered_pairs
from ctcaudit.toolkits.load_failures import pair_failures
from ctcaudit.toolkits.text_filters import empty_labels
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, ModelRequest, Risk, Samples, Trainer

# The default network, less the layers that leave the width alone.
DEFAULT_SPEC = "[1,120,0,1 Mp2,2 Mp2,2 Mp2,2]"

_XML_FORMATS = ("page", "alto")
_EDIT_HINT = "Correct them in your annotation tool."
_FAULTS = {
    Fault.NO_BASELINE: (
        "baseline",
        "have no baseline that it can read",
        "Add baselines, or train with ketos's --linetype bbox and set linetype=bbox with --set.",
    ),
    Fault.NO_POLYGON: ("polygon", "have no polygon that it can read", _EDIT_HINT),
    Fault.SHORT_BASELINE: (
        "baseline length",
        f"have a baseline under {SHORTEST_BASELINE} pixels long",
        _EDIT_HINT,
    ),
    Fault.OFF_THE_PAGE: (
        "image bounds",
        "have a point outside the image",
        "A coordinate must be less than the image's width or height. If many lines are outside, "
        "the image was probably scaled after it was annotated.",
    ),
}


def _convolution(layer: re.Match[str]) -> str:
    kernel, stride, dilation = (int(value or 1) for value in layer.groups())
    padding = dilation * (kernel - 1) // 2
    keeps_width = stride == 1 and 2 * padding == dilation * (kernel - 1)
    return "" if keeps_width else f"conv:k={kernel},s={stride},p={padding},d={dilation}"


_NAME = r"(?:\{\w+\})?"
_LAYERS: vgsl.Layers = {
    rf"C(?:lr|[strlm]){_NAME}\d+,(\d+),\d+(?:,\d+,(\d+)(?:,\d+,(\d+))?)?": _convolution,
    rf"Mp{_NAME}\d+,(\d+)(?:,\d+,(\d+))?": lambda layer: (
        f"pool:k={layer[1]}" + (f",s={layer[2]}" if layer[2] else "")
    ),
    rf"[LG][frb](?:x|ys?)[co]?{_NAME}\d+": None,
    rf"S{_NAME}[13]\(\d+x\d+\)[13],[13]": None,
    rf"(?:Do|Gn|I){_NAME}[\d.,]*": None,
    rf"A{_NAME}[13],\d+": None,
    rf"O{_NAME}1ca?\d+": None,
}


@dataclass(frozen=True, kw_only=True)
class Kraken(Trainer):
    """The kraken trainer. Each line is given by a baseline and a polygon, or else by a box.

    spec:     the network.
    dewarps:  whether it rescales box lines by their ink, as every usual network does.
    linetype: `baselines` or `bbox`. None leaves that to the data.
    xml:      the format of a manifest whose lines it straightens.
    """

    spec: str
    dewarps: bool
    linetype: str | None
    steps: tuple[CleaningStep, ...]
    codec: FunctionTokenizer | None
    xml: str | None = None

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Ask the reader to assemble the text of PAGE and ALTO lines as kraken does."""
        return replace(options, kraken_text=True)

    def for_manifest(self, manifest: Manifest) -> "Kraken":
        """Choose between baselines and boxes. A plain table is assumed to list straight lines."""
        is_xml = manifest.format in _XML_FORMATS
        boxes = manifest.format in ("gt-pairs", "media-list") or "box_line" in manifest.columns
        linetype = self.linetype or ("bbox" if boxes else "baselines")
        straightens = is_xml and linetype == "baselines"
        xml, failures = manifest.format if straightens else None, tuple(pair_failures(manifest))
        return replace(self, linetype=linetype, xml=xml, load_failures=failures)

    def loaded_inputs(self, rows: pa.Table, inputs: Inputs) -> Inputs:
        """Replace the sizes of the bounding boxes with those of the straightened lines."""
        if self.xml is None or inputs.pictures is None:
            return inputs
        return replace(inputs, pictures=straighten(rows, inputs, self.xml))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler with kraken's cleaning. Without a codec, every character gets an id."""
        if default == "ids":
            return super().labeler(flags, default)
        if self.codec and flags.vocab is None:
            flags = flags.with_defaults(tokenizer=self.codec, vocab=self.codec.vocabulary)
        unknown = None if flags.vocab is None else "drop"
        return super().labeler(flags.with_defaults(normalize=self.steps, unknown=unknown), default)

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop empty labels and lines that cannot be cut out, which kraken silently replaces."""
        yield from empty_labels(samples)
        if isinstance(lines := samples.inputs.pictures, StraightLines):
            for fault, (setting, reason, hint) in _FAULTS.items():
                yield Dropped(setting, reason, lines.fault == fault, hint)

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the cases in which a line's frames or repeats are only an estimate.

        kraken rescales box lines by their ink, resamples sloped lines, and reorders
        right-to-left text. None of that is computed exactly here.
        """
        if self.linetype == "bbox" and self.dewarps:
            yield EstimatedFrames(
                "kraken rescales a box line by its ink, which no header shows",
                "Look at the line: its text should fill it. If these are lines that kraken has "
                "straightened already, add --set linetype=baselines.",
                np.ones(len(samples.frames), bool),
            )
        if isinstance(lines := samples.inputs.pictures, StraightLines):
            yield EstimatedFrames(
                "its baseline has a hook", "Draw that baseline again.", lines.hooked
            )
            hint = "A closer polygon makes the line less high, and so gives it more frames."
            fewest, most = (_resized_frames(samples, lines, way * lines.slack) for way in (1, -1))
            fits = most >= samples.labels.required
            yield Risk("once kraken has resampled the line to straighten it", hint, fewest)
            yield EstimatedFrames(
                "straightening leaves a few pixels open", hint, fits & (lines.slack > 0)
            )
        if displayed in samples.labeler.steps and (pairs := reordered_pairs(samples)).any():
            needed = samples.labels.required
            fewest = needed - np.minimum(pairs, samples.labels.repeats)
            hint = "In a line of two directions, reordering can join or part equal characters."
            yield Risk("in display order", hint, required=needed + pairs)
            yield EstimatedFrames(
                "it may need fewer in display order", hint, fewest <= samples.frames
            )

    def width_overrides(self, width: int) -> tuple[str, ...]:
        """Set the input width in the VGSL network."""
        key = "train.spec" if self.files else "spec"
        return (f"{key}={json.dumps(vgsl.with_width(self.spec, width))}",)


def _resized_frames(samples: Samples, lines: StraightLines, pixels: np.ndarray) -> np.ndarray:
    """Return the frames of the lines if each were `pixels` narrower and `pixels` taller."""
    width, height = (lines.width - pixels).clip(0), (lines.height + pixels).clip(1)
    changed = replace(samples.inputs, pictures=replace(lines, width=width, height=height))
    return changed.frames_under(samples.rule, samples.speed)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a YAML file's `train` section, the preset or a VGSL string."""
    config, is_spec = request.config, vgsl.is_vgsl(request.name)
    marks = ("train.training_data", "train.format_type", "train.spec")
    if request.path and any(map(config.has, marks)):
        config = config.section("train")
    elif not (is_spec or request.is_preset("kraken")):
        return None
    config.choice("arch", ["vgsl"], "vgsl")
    for key in filter(config.get, ("load", "resume")):
        raise config.refusal(
            key,
            f"The network is then that model's. Add --set {config.prefix}{key}=null, and if it is "
            f"not the default one, --set \"{config.prefix}spec='[...]'\".",
        )
    if config.switch("legacy_polygons"):
        raise config.refusal(
            "legacy_polygons",
            "It straightens bent lines in another way. Check the file that `ketos compile "
            f"--legacy-polygons` makes, with --set {config.prefix}legacy_polygons=false.",
        )
    spec = config.get("spec", request.name if is_spec else DEFAULT_SPEC)
    if not isinstance(spec, str):
        raise config.refusal("spec", "Put the network in quotes, or YAML takes it for a list.")
    network = vgsl.parse_network(spec.strip(), _LAYERS, "kraken")
    if network.height == 1 and network.width == 0 and network.depth > 3:  # a column is a vector
        network = replace(network, height=network.depth, depth=1)
    stages = [*_sizing(network, config.whole("padding", 16, least=0)), *network.stages]
    rule = FrameRule("kraken", ("pixels",), (), exif=True, blank=0, inferred=True)
    if request.preset:
        rule = replace(request.preset, inferred=bool(config.root))
    return Kraken(
        rule=replace(rule, stages=parse_stages(" ".join(stages))),
        toolkit="kraken",
        files=(request.path, *config.files("codec")) if request.path else (),
        spec=spec.strip(),
        dewarps=network.height > 0 and network.width == 0 and network.depth == 1,
        linetype=config.choice("linetype", (None, "baselines", "bbox")),
        steps=cleaning_steps(config),
        codec=read_codec(config),
    )


def _sizing(network: vgsl.Network, padding: int) -> list[str]:
    """Return the stages that scale a line, and pad it if only its height or width is fixed."""
    if bool(network.height) == bool(network.width):
        return [f"fixed:w={network.width}"] * bool(network.width)
    scaling = f"resize:h={network.height}" if network.height else f"fixed:w={network.width}"
    return [scaling, *[f"add:n={2 * padding}"] * bool(padding)]
