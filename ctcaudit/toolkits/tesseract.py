"""The trainer of Tesseract's lstmtraining, on lines prepared by tesstrain."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ctcaudit.frame_rules import FrameRule
from ctcaudit.frame_rules.rule import Step
from ctcaudit.frame_rules.stages import Sizes, parse_stages
from ctcaudit.labels import Labeler, LabelOptions
from ctcaudit.manifests import Manifest
from ctcaudit.toolkits import vgsl
from ctcaudit.toolkits.inputs import sped_up
from ctcaudit.toolkits.load_failures import pair_failures
from ctcaudit.toolkits.text_filters import count_matches, empty_labels
from ctcaudit.toolkits.trainer import Dropped, EstimatedFrames, ModelRequest, Risk, Samples, Trainer

_LAYERS: vgsl.Layers = {
    r"C[stlrmpn]\d+,\d+,\d+": None,
    r"(?:Mp|S)\d+,(\d+)": lambda layer: f"pool:k={layer[1]}",
    r"L(?:[frb](?:x|ys?)|2xy|2yx|S|E)\d+": None,
    r"R(?:[xy]|\d+)": None,
    r"O1c[\d#\\]+": None,
}
_TESSTRAIN_SPEC = "[1,36,0,1 Ct3,3,16 Mp3,3 Lfys48 Lfx96 Lrx96 Lfx192 O1c###]"
_OUTPUT_LAYER = re.compile(r"O1c[\d#\\]+\s*\]$")
_KRAKEN_LAYER = re.compile(r"\{|Do|Gn|S\d\(")
_TALLEST = 48  # a network of any height gets no taller line
_WIDEST = 128  # times the height
_MOST_HAN_CODES = 5  # in radical-stroke.txt, with one more to tell equal entries apart
_CLEANING = str.maketrans({"\u0640": "", "\ufb01": "fi", "\ufb02": "fl"})
_HANGUL = re.compile("[\uac00-\ud7a3]")
_NO_FINAL = "\u11a7"


@dataclass(frozen=True)
class LineScaling:
    """A stage that scales an image to `height`, rounding as Tesseract's image library does.

    With a height of 0, only lines over 48 pixels are scaled, down to that height.
    """

    height: int
    kind = "resize"

    def __str__(self) -> str:
        return f"resize:h={self.height or _TALLEST}"

    def target(self, heights: Sizes) -> Sizes:
        """Return the heights after scaling."""
        return self.height or np.minimum(heights, _TALLEST)

    def apply(self, sizes: Sizes, heights: Sizes = None) -> Sizes:
        """Return the scaled widths, rounded in float32. Factors 1/2, 1/4, 1/8, 1/16 round down."""
        heights = np.maximum(heights, 1)
        factor = np.float32(self.target(heights)) / np.float32(heights)
        halved = np.isin(factor, [1 / 2, 1 / 4, 1 / 8, 1 / 16])
        scaled = (factor * np.float32(sizes)).astype(np.float64)
        return (scaled + np.where(halved, 0, 0.5)).astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class Tesseract(Trainer):
    """The Tesseract trainer. `recodes` is false for tesstrain's Indic and RTL languages."""

    spec: str
    scaling: LineScaling
    recodes: bool

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Record that tesstrain can load only transcripts in UTF-8 `.gt.txt` files."""
        return replace(self, load_failures=tuple(pair_failures(manifest)))

    def labeler(self, flags: LabelOptions, default: str) -> Labeler:
        """Build a labeler with tesstrain's cleaning. Ids are arbitrary: no unicharset is read."""
        steps = ["strip", "nfc", clean_ligatures, *[recode] * self.recodes]
        return super().labeler(
            flags.with_defaults(normalize=steps if default == "chars" else ()), default
        )

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop empty labels and very wide images. Infeasible lines are reported, not dropped."""
        yield from empty_labels(samples)
        if pictures := samples.inputs.pictures:
            width = self.scaling.apply(sped_up(pictures.width, samples.speed), pictures.height)
            too_wide = width > _WIDEST * self.scaling.target(pictures.height)
            yield Dropped(
                "image width",
                f"are over {_WIDEST} times as wide as they are high",
                too_wide & (pictures.height > 0),
                "Cut such lines into pieces.",
            )

    def risks(self, samples: Samples) -> Iterator[Risk | EstimatedFrames]:
        """Yield the labels whose length is uncertain, as they have Han or combining characters.

        Tesseract splits or joins those according to files that ctcaudit does not read.
        """
        if self.recodes:
            extra = (_MOST_HAN_CODES - 1) * count_matches(samples, r"\p{Han}")
            yield Risk(
                "once the recoder has split its Han characters into radicals",
                "If you train with --pass_through_recoder, add --set pass_through_recoder=true.",
                required=samples.labels.required + extra,
            )
        else:
            yield EstimatedFrames(
                "the unicharset may join its letters and marks into fewer labels",
                "lstmtraining prints 'Compute CTC targets failed' for a line that does not fit.",
                count_matches(samples, r"\p{M}") > 0,
            )

    def width_overrides(self, width: int) -> tuple[str, ...]:
        """Set the input width in the VGSL network."""
        return (f"NET_SPEC={json.dumps(vgsl.with_width(self.spec, width))}",)


def clean_ligatures(text: str) -> str:
    """Expand the ligatures fi and fl and delete the tatweel, as Tesseract does."""
    return text.translate(_CLEANING)


def recode(text: str) -> str:
    """Return a text with one character for each of Tesseract's codes.

    A Hangul syllable always takes three. tesstrain boxes each combining mark with the character
    before it, so a mark that has another after it comes twice.

    >>> len(recode("\uac00")), len(recode("x\u0323\u0301"))
    (3, 4)
    """
    if text.isascii():
        return text
    marks = [*(unicodedata.combining(char) > 0 for char in text), False]
    text = "".join(
        char * (1 + (n > 0 and marks[n] and marks[n + 1])) for n, char in enumerate(text)
    )
    return _HANGUL.sub(lambda each: unicodedata.normalize("NFD", each[0]).ljust(3, _NO_FINAL), text)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a VGSL string that ends in an output layer, which kraken's omit."""
    name, config = request.name, request.config
    if name.lower() == "tesseract" and request.files is None:
        name = _TESSTRAIN_SPEC
    if not (vgsl.is_vgsl(name) and _OUTPUT_LAYER.search(name)) or _KRAKEN_LAYER.search(name):
        return None
    spec = str(config.get("NET_SPEC", name))
    network = vgsl.parse_network(spec, _LAYERS, "Tesseract")
    scaling = LineScaling(network.depth if network.height == 1 else network.height)
    layers = [f"fixed:w={network.width}"] * bool(network.width) + list(network.stages)
    stages: tuple[Step, ...] = (scaling, *parse_stages(" ".join(layers)))
    passes_through = config.choice("LANG_TYPE", ("", "Indic", "RTL"), "") != ""
    return Tesseract(
        rule=FrameRule("Tesseract", ("pixels",), stages, inferred=True),
        toolkit="Tesseract",
        spec=spec,
        scaling=scaling,
        recodes=not config.switch("pass_through_recoder", passes_through),
    )
