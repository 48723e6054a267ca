"""The options that several commands share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from ctcaudit.options.declaring import Option, Options, PathName, Shown

MOST = 1_000_000_000  # the upper bound of options that are counts

Manifests = Annotated[
    Any,
    Option(
        "Files, folders or globs, in any known format; - reads standard input.",
        "MANIFEST",
        positional=True,
        repeats=True,
    ),
]
Overrides = Annotated[
    str | Sequence[str] | Mapping[str, Any],
    Option("Override a setting of the model's configuration.", "KEY=VALUE", repeats=True),
]


@dataclass(frozen=True, kw_only=True)
class EncodingOptions(Options):
    """Options for decoding text files."""

    heading = "Reading"

    encoding: Annotated[
        str | None, Option("The encoding of text files. Default: UTF-8.", "NAME")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(EncodingOptions):
    """Options that give the format and the columns of a manifest."""

    heading = "Reading"

    manifest_format: Annotated[
        str | None, Option("The format. Default: detected from the content.", "NAME")
    ] = None
    column: Annotated[
        str | Sequence[str] | Mapping[str, str],
        Option("The column that plays a role, as in text=sentence.", "ROLE=NAME", repeats=True),
    ] = ()
    columns: Annotated[
        str | Sequence[str],
        Option("The columns of a file with no header, as in image,text.", "NAMES"),
    ] = ()


@dataclass(frozen=True, kw_only=True)
class VocabularyOptions(Options):
    """Options for normalising transcripts and for mapping tokens to ids."""

    heading = "Labels"

    vocab: Annotated[
        PathName | Mapping[str, int] | Sequence[str] | Any | None,
        Option("The vocabulary that maps tokens to ids.", "FILE", path="maybe"),
    ] = None
    unknown: Annotated[
        Literal["unk", "drop", "skip-sample"] | None,
        Option("What the trainer does with unknown tokens. Default: unk.", "unk|drop|skip-sample"),
    ] = None
    normalize: Annotated[
        str | Callable[[str], str] | Sequence[str | Callable[[str], str]],
        Option(
            "A comma list of lower, upper, nfc, nfd, nfkc, strip, collapse-spaces, romanize, "
            "none and module:function.",
            "STEPS",
            effect="imports",
        ),
    ] = ()


@dataclass(frozen=True, kw_only=True)
class LabelOptions(VocabularyOptions):
    """Options for turning transcripts into label ids."""

    heading = "Labels"

    tokenizer: Annotated[
        PathName | Callable[[str], Any] | Any | None,
        Option(
            "chars (default), words, bytes, ids, a SentencePiece or Hugging Face tokenizer, or "
            "module:function.",
            "NAME|FILE",
            path="maybe",
            effect="imports",
        ),
    ] = None
    blank: Annotated[
        str | int | None,
        Option("The blank's id. Default: the model's, else the vocabulary's.", "first|last|N"),
    ] = None

    def with_defaults(self, **defaults: Any) -> "LabelOptions":
        """Return these options, with a trainer's `defaults` for those that the user did not set."""
        left_open = {
            name: default
            for name, default in defaults.items()
            if (given := getattr(self, name)) is None or (name == "normalize" and not given)
        }
        return self.as_group(LabelOptions, **left_open)


@dataclass(frozen=True, kw_only=True)
class InputSizeOptions(Options):
    """Options that describe how audio and images are resized before the model."""

    heading = "Frames"

    sample_rate: Annotated[
        int | None, Option("The audio rate that a list of stages takes. Default: 16000.", "HZ")
    ] = None
    height: Annotated[
        int | None, Option("Images are scaled to this height before the stages.", "PIXELS")
    ] = None
    set: Overrides = ()
    speed: Annotated[
        str | float | Sequence[float | str] | None,
        Option(
            "Speeds of clips or images, as in 0.9,1.0,1.1. The fastest is judged.",
            "FACTORS",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class FrameOptions(InputSizeOptions):
    """Options that give the rule from the size of an input to the model's output frames."""

    heading = "Frames"

    model: Annotated[
        PathName | Callable[..., Any] | None,
        Option(
            "A preset, a Hugging Face model, a trainer's configuration or a list of stages. "
            "See 'ctcaudit models'.",
            "MODEL",
            path="maybe",
            effect="imports",
        ),
    ] = None
    frames: Annotated[int | None, Option("Every sample has N output frames.", "N")] = None
    stride: Annotated[
        int | None, Option("One output frame per N pixels or feature frames.", "N")
    ] = None
    frame_ms: Annotated[
        float | None, Option("One output frame per MS milliseconds. Approximate.", "MS")
    ] = None


@dataclass(frozen=True, kw_only=True)
class FolderOptions(Options):
    """Options for the folder of the media and the folder of the cache."""

    heading = "Media"

    root: Annotated[
        PathName | None,
        Option(
            "Where relative paths start. Default: beside the manifest, else here.",
            "DIR",
            path="read",
        ),
    ] = None
    cache: Annotated[
        PathName | None,
        Option(
            "Keep results here, so that the next run reads only new files.",
            "DIR",
            path="written folder",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class MediaOptions(FolderOptions):
    """Options for reading audio and image files."""

    heading = "Media"

    media: Annotated[
        Literal["auto", "header", "full", "skip"],
        Option(
            "Read headers, decode in full, or skip the files. The default, auto, reads headers, "
            "unless the media is absent and the manifest states lengths.",
            "auto|header|full|skip",
        ),
    ] = "auto"
    workers: Annotated[
        int | None,
        Option("Files to read at once. Default: by the speed of the disk.", "N", bounds=(1, 1024)),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(ReadingOptions, LabelOptions, FrameOptions, MediaOptions):
    """All the options that are needed to turn the rows of a manifest into samples."""


@dataclass(frozen=True, kw_only=True)
class CleaningOptions(Options):
    """Options for applying the decisions of a review, and for writing the corrected dataset."""

    heading = "Cleaning"

    decisions: Annotated[
        PathName | None,
        Option("Apply the decisions that the HTML report downloads.", "FILE", path="read"),
    ] = None
    write_clean: Annotated[
        PathName | None,
        Option("Write the rows that pass, corrected, in the same format.", "PATH", path="written"),
    ] = None
    write_rejected: Annotated[
        PathName | None, Option("Write the other rows.", "PATH", path="written")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ClusterOptions(Options):
    """Options for running on a Dask cluster."""

    heading = "Media"

    scheduler: Annotated[
        str | None,
        Option(
            "Spread the work over a Dask cluster; 'local' starts one here.",
            "ADDRESS|local",
            effect="connects",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class BatchOptions(Options):
    """Options that describe the arrays of a saved batch."""

    heading = "Batch"

    lengths: Annotated[
        str | None,
        Option(
            "Each sample's output frames: a .npy or text file, or 50,48,31. Default: all.",
            "FILE|LIST",
            path="maybe",
        ),
    ] = None
    label_lengths: Annotated[
        str | None, Option("For padded or concatenated labels.", "FILE|LIST", path="maybe")
    ] = None
    pad: Annotated[
        int | None, Option("A trailing value that is padding, besides -1 and -100.", "N")
    ] = None
    layout: Annotated[
        Literal["TNV", "NTV", "NVT", "TV", "flat"] | None,
        Option(
            "The order of frames (T), samples (N) and classes (V); flat is (T*N, V). "
            "Default: inferred from the number of labels.",
            "TNV|NTV|NVT|TV|flat",
        ),
    ] = None
    input: Annotated[
        Literal["logits", "log-probs", "probs"],
        Option(
            "logits (default) go through log-softmax; the others are used as given.",
            "logits|log-probs|probs",
        ),
    ] = "logits"


@dataclass(frozen=True, kw_only=True)
class ArrayOptions(BatchOptions, EncodingOptions, LabelOptions):
    """All the options that are needed to turn saved scores and labels into samples."""


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Options that choose the device and the number of threads."""

    heading = "Scoring"

    device: Annotated[
        str,
        Option("The default, auto, takes a working GPU for large jobs.", "auto|cpu|cuda|cuda:N"),
    ] = "auto"
    threads: Annotated[
        int | None, Option("CPU threads. Default: one per core.", "N", bounds=(1, MOST))
    ] = None


@dataclass(frozen=True, kw_only=True)
class ComputingOptions(DeviceOptions):
    """The device options, and the thresholds above which a label is reported as suspect."""

    heading = "Scoring"

    threshold: Annotated[
        float | None, Option("The misfit above which to warn. Default: set by the data.", "MISFIT")
    ] = None
    span_threshold: Annotated[
        float | None,
        Option("The evidence above which one span warns. Default: set by the data.", "EVIDENCE"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelRunOptions(DeviceOptions, ReadingOptions, LabelOptions, FolderOptions, ClusterOptions):
    """Options for running a trained model over a dataset."""

    heading = "Model"

    input: Annotated[
        Literal["logits", "log-probs", "probs"] | None,
        Option(
            "What an ONNX model or a function gives. Default: logits.", "logits|log-probs|probs"
        ),
    ] = None
    height: Annotated[
        int | None, Option("The height of an ONNX model's images.", "PIXELS", bounds=(1, 4096))
    ] = None
    pixel_range: Annotated[
        str | None, Option("The values of black and white for an ONNX model, as in 0,1.", "A,B")
    ] = None
    sample_rate: Annotated[
        int | None,
        Option(
            "The audio rate of an ONNX model, or of a function (default 16000).",
            "HZ",
            bounds=(1000, 10**6),
        ),
    ] = None
    set: Overrides = ()
    batch_seconds: Annotated[float, Option("Audio per batch. Default: 60.", "N")] = 60
    workers: Annotated[
        int | None,
        Option("Processes for --scheduler local. Default: one per core.", "N", bounds=(1, 1024)),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ListingOptions(Options):
    """Options that limit how many findings and samples a report lists."""

    heading = "Report"
    shows: ClassVar[Shown] = "report"

    max_findings: Annotated[
        int | None,
        Option(
            "List at most N findings per code; 0 lists all. Default: 10 in text, else 1,000.",
            "N",
            bounds=(0, 2**63 - 1),
        ),
    ] = None
    all: Annotated[bool, Option("List every sample, not only those with findings.")] = False


@dataclass(frozen=True, kw_only=True)
class GateOptions(ListingOptions):
    """Options that choose which findings count, and how many of them fail the run."""

    heading = "Gates"

    fail_on: Annotated[
        Literal["error", "warning", "never"],
        Option("What gives exit 1. Default: error.", "error|warning|never"),
    ] = "error"
    select: Annotated[
        str | Sequence[str],
        Option("Report only these codes, separated by commas.", "CODES", repeats=True),
    ] = ()
    ignore: Annotated[
        str | Sequence[str], Option("Do not report these codes.", "CODES", repeats=True)
    ] = ()
    max_errors: Annotated[
        str | int | None, Option("Exit 0 with up to N errors, or up to P per 100 samples.", "N|P%")
    ] = None
    baseline: Annotated[
        PathName | None, Option("Silence the findings that FILE lists.", "FILE", path="read")
    ] = None
    write_baseline: Annotated[
        PathName | None,
        Option("Accept every finding of this run, and list it in FILE.", "FILE", path="written"),
    ] = None
