"""The commands. Each is a class of options, whose docstring is its help.

The function `run` of `ctcaudit.commands.NAME` does the work of command NAME.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from ctcaudit.options import groups
from ctcaudit.options.declaring import Option, Options, PathName
from ctcaudit.options.groups import MOST, Manifests


@dataclass(frozen=True, kw_only=True)
class _CheckOnly(Options):
    heading = "Further warnings"

    margin: Annotated[
        int | None, Option("Warn of samples with under N spare frames.", "N", bounds=(0, MOST))
    ] = None
    max_label_length: Annotated[
        int | None, Option("Warn of labels longer than N.", "N", bounds=(0, MOST))
    ] = None
    outliers: Annotated[bool, Option("Warn where labels per second are far from the median.")] = (
        False
    )


@dataclass(frozen=True)
class CheckOptions(
    groups.DatasetOptions,
    groups.ClusterOptions,
    _CheckOnly,
    groups.CleaningOptions,
    groups.GateOptions,
):
    """Find the samples of a dataset that CTC cannot align, without running the model.

    A label needs one output frame per token, and one more between equal neighbours. The frames
    come from a 'frames' column, or from the audio or images and --model.

    Examples:
      ctcaudit check manifest.csv
      ctcaudit check train.jsonl --model facebook/wav2vec2-base-960h
      ctcaudit check data/train --model zipformer --tokenizer bpe.model --speed 0.9,1.0,1.1
      ctcaudit check lines.csv --model crnn-keep-ratio --write-clean clean.csv
    """

    dataset: Manifests


@dataclass(frozen=True, kw_only=True)
class LossOptions(groups.ArrayOptions, groups.ComputingOptions, groups.GateOptions):
    """Compute each sample's CTC loss, and name the cause of each one that is broken.

    Examples:
      ctcaudit loss logits.npy labels.txt --lengths 119,179
      ctcaudit loss log_probs.npy targets.npy --input log-probs --label-lengths 59,89
      ctcaudit loss logits.npy transcripts.txt --vocab vocab.json --grad grad.npy --json
      ctcaudit loss logits/ logits/labels.txt --rank
    """

    heading = "Loss"

    logits: Annotated[
        str,
        Option(
            "A .npy, .npz or .safetensors file (FILE:NAME picks an array), or a folder with one "
            "ID.npy per sample.",
            "LOGITS",
            positional=True,
        ),
    ]
    labels: Annotated[
        str,
        Option(
            "Text with one sample's ids a line (after its ID, for a folder), or an array. With "
            "--vocab, the lines are transcripts. The blank is the vocabulary's, else 0.",
            "LABELS",
            positional=True,
        ),
    ]
    reduction: Annotated[
        Literal["mean", "sum", "none", "batch-mean"],
        Option(
            "The default, mean, is torch's: each loss over its label length, then averaged.",
            "mean|sum|none|batch-mean",
        ),
    ] = "mean"
    zero_infinity: Annotated[bool, Option("Count infinite losses as 0. They are still errors.")] = (
        False
    )
    grad: Annotated[
        PathName | None,
        Option("Write the gradient of the reduced loss.", "OUT.npy", path="written"),
    ] = None
    backend_limits: Annotated[
        Literal["cudnn", "warp-ctc"] | None,
        Option("Warn of samples that it cannot take.", "cudnn|warp-ctc"),
    ] = None
    rank: Annotated[
        bool, Option("Rank the labels by how badly they fit, and warn of outliers.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class PlanOptions(
    groups.VocabularyOptions, groups.InputSizeOptions, groups.ReadingOptions, groups.MediaOptions
):
    """Compare model settings by the samples and hours that each would lose, in one pass.

    It names the coarsest setting that loses nothing, or at most --max-loss, and exits with 1 if
    there is none.

    Examples:
      ctcaudit plan train.jsonl
      ctcaudit plan train.jsonl --frame-ms 20,40,80 --tokenizer chars --tokenizer bpe.model
      ctcaudit plan data/train --model zipformer --model wav2vec2 --speed 1.1 --max-loss 0.1%
      ctcaudit plan lines.csv --model crnn --width 100,160,256
    """

    heading = "Candidates (default: every preset that fits)"

    dataset: Manifests
    model: Annotated[
        Sequence[str],
        Option("As for check.", "MODEL", repeats=True, path="maybe", effect="imports"),
    ] = ()
    stride: Annotated[
        str | None, Option("Subsampling factors for pixels or feature frames, as in 4,8.", "LIST")
    ] = None
    frame_ms: Annotated[
        str | None, Option("Milliseconds per output frame, as in 20,40,80. Approximate.", "LIST")
    ] = None
    frames: Annotated[str | None, Option("Output frames that every sample has.", "LIST")] = None
    width: Annotated[
        str | None, Option("Fixed image widths to try with each --model and --stride.", "LIST")
    ] = None
    tokenizer: Annotated[
        Sequence[str],
        Option(
            "Each is tried with each candidate.",
            "NAME|FILE",
            repeats=True,
            path="maybe",
            effect="imports",
        ),
    ] = ()
    max_loss: Annotated[
        str, Option("The share of samples that may be lost. Default: 0%.", "P%")
    ] = "0%"


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(groups.DatasetOptions, groups.ArrayOptions):
    """Show one sample in full.

    From a manifest it shows the tokens and repeats, the size after each stage of the model, and
    the smallest fix. From logits it shows the best path, the greedy decoding, and what costs most.

    Examples:
      ctcaudit explain manifest.csv --sample utt04 --model wav2vec2
      ctcaudit explain logits.npy labels.txt --sample 7 --output lattice.png
    """

    files: Annotated[
        Sequence[str],
        Option(
            "As check takes it, or as loss takes them.",
            "MANIFEST | LOGITS LABELS",
            positional=True,
            repeats=True,
        ),
    ]
    sample: Annotated[str, Option("The sample's id or, failing that, its index from 0.", "ID")]
    output: Annotated[
        PathName | None, Option("Also draw the lattice.", "FILE.png", short="-o", path="written")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(
    groups.ComputingOptions, groups.ModelRunOptions, groups.CleaningOptions, groups.GateOptions
):
    """Run a trained model over audio or images, and point at the words that its labels get wrong.

    This finds wrong, missing and extra words, swapped transcripts and cut-off clips, whose loss
    is finite. An interrupted run resumes when it is started again. A Hugging Face model needs the
    'score' extra, and an ONNX model the 'onnx' extra.

    Examples:
      ctcaudit score manifest.csv --model facebook/wav2vec2-base-960h -o report.html
      ctcaudit score rec_gt_train.txt --model ch_PP-OCRv4_rec_infer.onnx
      ctcaudit score lines.csv --model my_model:scores --vocab chars.txt --blank first
      ctcaudit score train.tsv --model MODEL --decisions decisions.csv --write-clean fixed.tsv
    """

    heading = "Model"

    dataset: Manifests
    model: Annotated[
        str,
        Option(
            "A Hugging Face CTC model, an ONNX file, or a function as in module:function.",
            "MODEL",
            path="maybe",
            effect="imports",
        ),
    ]
    save_logits: Annotated[
        PathName | None,
        Option("Write each sample's logits, for loss and explain.", "DIR", path="written folder"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class AlignOptions(groups.ModelRunOptions, groups.BatchOptions, groups.GateOptions):
    """Find when each word of each label is spoken, or where it is written.

    The words go to stdout or to --output, with their times and confidence. A report of the samples
    that could not be aligned goes to stderr.

    Examples:
      ctcaudit align manifest.csv --model facebook/wav2vec2-base-960h -o words.ctm
      ctcaudit align logits.npy transcripts.txt --vocab vocab.json --frame-ms 20
      ctcaudit align talks.csv --model MODEL -o words.jsonl --write-segments train.jsonl
    """

    heading = "Aligning"
    shows = "data"

    files: Annotated[
        Sequence[str],
        Option(
            "As score takes them, or as loss takes them.",
            "MANIFEST | LOGITS LABELS",
            positional=True,
            repeats=True,
        ),
    ]
    model: Annotated[
        str | None,
        Option("For a manifest: as for score.", "MODEL", path="maybe", effect="imports"),
    ] = None
    input: Annotated[
        Literal["logits", "log-probs", "probs"] | None,
        Option(
            "What the saved scores are, or an ONNX model's or a function's. Default: logits.",
            "logits|log-probs|probs",
        ),
    ] = None  # type: ignore[assignment]  # unlike a batch's, it may be left open
    frame_ms: Annotated[
        float | None, Option("For saved scores: the milliseconds from frame to frame.", "MS")
    ] = None
    output: Annotated[
        PathName | None,
        Option("Write the words here, not to stdout.", "FILE", short="-o", path="written"),
    ] = None
    format: Annotated[
        Literal["jsonl", "ctm"] | None,
        Option("Default: ctm for an --output that ends in .ctm, else jsonl.", "jsonl|ctm"),
    ] = None
    write_segments: Annotated[
        PathName | None,
        Option("Cut the recordings into training samples, as JSONL.", "FILE", path="written"),
    ] = None
    max_seconds: Annotated[float | None, Option("The longest such sample. Default: 20.", "N")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(groups.GateOptions):
    """Watch the CTC losses of an unmodified torch, Keras, TensorFlow or JAX program.

    One report for all of its processes goes to stderr when it ends. The exit code is the program's
    if that is not 0, and otherwise the report's.

    Examples:
      ctcaudit run train.py config.yaml
      ctcaudit run -o report.html -- torchrun train.py
      ctcaudit run --rank -o review.html train.py
      ctcaudit run --on-infinite raise --dump-dir batches -- python -m train
    """

    heading = "Watching"

    program: Annotated[
        Sequence[str],
        Option(
            "A Python script or a command, with its own arguments.",
            "PROGRAM [ARGUMENTS]",
            positional=True,
            repeats=True,
        ),
    ]
    on_infinite: Annotated[
        Literal["warn", "raise"],
        Option("What a broken loss does in the program. Default: warn.", "warn|raise"),
    ] = "warn"
    dump_dir: Annotated[
        PathName | None,
        Option("Save the first broken batches, for ctcaudit loss.", "DIR", path="written folder"),
    ] = None
    vocab: Annotated[
        PathName | None, Option("Show labels as text, with this vocabulary.", "FILE", path="read")
    ] = None
    rank: Annotated[
        bool, Option("Rank the labels by how badly they fit the model's output over the epochs.")
    ] = False
    fast_loss: Annotated[bool, Option("Compute torch's CTC losses with ctcaudit's kernels.")] = (
        False
    )


@dataclass(frozen=True, kw_only=True)
class ModelsOptions(Options):
    """List the presets of --model, with their stages and frames per second.

    Examples:
      ctcaudit models
      ctcaudit models paddleocr
      ctcaudit models conf/train_conformer.yaml --json
    """

    model: Annotated[
        str | None,
        Option("Show this one in full: whatever --model takes.", "MODEL", positional=True),
    ] = None
    set: groups.Overrides = ()


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(Options):
    """Show versions and devices, and test each back end against the reference.

    It exits with 1 if a back end gives a wrong number. Having no GPU is not a fault.

    Examples:
      ctcaudit doctor
    """


@dataclass(frozen=True, kw_only=True)
class SchemaOptions(Options):
    """Print the JSON Schema (draft 2020-12) of every document that --json prints.

    Examples:
      ctcaudit schema > ctcaudit.schema.json
    """

    shows = "text"


COMMANDS: dict[str, type[Options]] = {
    "check": CheckOptions,
    "loss": LossOptions,
    "plan": PlanOptions,
    "explain": ExplainOptions,
    "score": ScoreOptions,
    "align": AlignOptions,
    "run": RunOptions,
    "models": ModelsOptions,
    "doctor": DoctorOptions,
    "schema": SchemaOptions,
}
