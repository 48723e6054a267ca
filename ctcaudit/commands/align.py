"""`ctcaudit align`: write the position of every word, and report the samples that fail."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctcaudit.checks.check import Check, Note
from ctcaudit.checks.label_mismatch import LabelMismatchCheck
from ctcaudit.checks.suites import batch_checks, manifest_checks
from ctcaudit.commands.auditing import audit
from ctcaudit.commands.caller import Caller
from ctcaudit.ctc.devices import parse_device
from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing.roles import AUDIO_SUFFIXES
from ctcaudit.options.commands import AlignOptions, LossOptions
from ctcaudit.options.declaring import names_of
from ctcaudit.options.groups import BatchOptions, ModelRunOptions
from ctcaudit.report.report import Report
from ctcaudit.report.samples import SampleStore
from ctcaudit.report.writers.words import FORMATS
from ctcaudit.sources.aligning.from_model import AlignedDataset
from ctcaudit.sources.aligning.from_scores import AlignedScores
from ctcaudit.sources.aligning.words import WordWriter
from ctcaudit.sources.arrays.files import ArrayFile
from ctcaudit.sources.block import Block
from ctcaudit.util.outputs import atomic_path
from ctcaudit.util.wording import counted

DEFAULT_MAX_SECONDS = 20.0

_USAGE = (
    "Give --model with a manifest, or with an audio file and then its transcript. Or give saved "
    "scores and then their labels."
)
_SEGMENT_FLAGS = {"write_segments", "max_seconds"}


def run(options: AlignOptions, caller: Caller) -> Report:
    """Write the words to `options.output` or else to the caller, and return the report."""
    form = _format(options)
    parse_device(options.device)
    if options.max_seconds is not None and not 0 < options.max_seconds < math.inf:
        raise InputError(f"--max-seconds is {options.max_seconds:g}", "Give a number above 0.")
    if not options.write_segments:
        hint = "Give --write-segments FILE too."
        caller.refuse_typed(options, _SEGMENT_FLAGS, "the words", hint)
    max_seconds = options.max_seconds or DEFAULT_MAX_SECONDS
    write: Callable[[bytes], object] = caller.write_data
    words = WordWriter(lambda sample: write(FORMATS[form](sample).encode()), max_seconds)
    source, checks = _open(options, caller, words, form)
    caller.protect(source.files, options)
    with ExitStack() as finished:
        if options.output:
            scratch = finished.enter_context(atomic_path(Path(options.output)))
            write = finished.enter_context(open(scratch, "wb")).write
        if options.write_segments:
            path = Path(options.write_segments)
            scratch = finished.enter_context(atomic_path(path, sources=source.files[:1]))
            words.write_segment = finished.enter_context(open(scratch, "wb")).write
        checks += [LabelMismatchCheck(needs_reading=True), _Count(words, options)]
        return audit("align", source, checks, options, caller)


def _format(options: AlignOptions) -> str:
    suffix = Path(options.output or "").suffix.lower().removeprefix(".")
    if options.output and not options.format and suffix and suffix not in FORMATS:
        raise InputError(
            f"--output {options.output} is neither .jsonl nor .ctm", "Rename it, or give --format."
        )
    return options.format or suffix or "jsonl"


def _open(
    options: AlignOptions, caller: Caller, words: WordWriter, form: str
) -> tuple[AlignedScores | AlignedDataset, list[Check[Any]]]:
    """Return the source and the checks for the input: saved scores, or manifests and a model."""
    first = ArrayFile.parse(options.files[0])
    is_saved = first.holds_arrays() or (first.path.is_dir() and any(first.path.glob("*.npy")))
    is_audio = options.files[0].lower().endswith(AUDIO_SUFFIXES)
    if len(options.files) == 2 and (is_saved or (options.model is None and not is_audio)):
        for_models = names_of(ModelRunOptions) - names_of(LossOptions) | {"model"}
        caller.refuse_typed(options, for_models, "saved scores", _USAGE)
        hint = "Segments name their audio, so give that, and --model."
        caller.refuse_typed(options, _SEGMENT_FLAGS, "saved scores", hint)
        if options.frame_ms is not None and not 0 < options.frame_ms < math.inf:
            raise InputError(f"--frame-ms is {options.frame_ms:g}", "Give a number above 0.")
        if form == "ctm" and options.frame_ms is None:
            raise InputError(
                "CTM needs seconds, and saved scores have only frames",
                "Give --frame-ms, which is 20 for wav2vec2.",
            )
        return AlignedScores(options, words), batch_checks(options.files[0])

    if is_saved or options.model is None:
        raise InputError("align needs a model to run, or scores and their labels", _USAGE)
    for_scores = names_of(BatchOptions) - {"input"} | {"frame_ms"}
    caller.refuse_typed(options, for_scores, "a manifest", _USAGE)
    dataset = AlignedDataset(options, words)
    if form == "ctm" and dataset.has_images:
        raise InputError("CTM needs seconds, and images have none", "JSONL gives their pixels.")
    if options.write_segments and dataset.has_images:
        raise InputError("--write-segments cuts audio, and these are images", "Leave it out.")
    return dataset, manifest_checks()


@dataclass
class _Count(Check[Block]):
    """A check that only adds notes: how many samples were aligned, and segments written."""

    words: WordWriter
    options: AlignOptions

    def finish(self, samples: SampleStore) -> Iterator[Note]:
        words, options = self.words, self.options
        if not words.knows_words:
            yield Note(
                "the word boundaries are unknown, so each token is listed alone; for words, give a "
                "--vocab with a space, a | or ▁ pieces"
            )
        total, place = counted(words.samples, "sample"), options.output or "stdout"
        yield Note(f"aligned {words.aligned:,} of {total}; the words went to {place}")
        if options.write_segments:
            yield Note(
                f"wrote {counted(words.segments, 'segment')} to {options.write_segments}, with "
                f"{words.segment_seconds:,.0f} of the {words.seconds:,.0f} aligned seconds"
            )
