"""`ctcaudit plan`."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar, Literal

import typer

from ctcaudit.cli.dataset import ManifestFlags, Manifests, MediaFlags, given, option
from ctcaudit.cli.document import DocumentFlags, emit
from ctcaudit.cli.groups import option_groups
from ctcaudit.cli.progress import progress_on_stderr
from ctcaudit.cli.startup import spare_pandas


@dataclass(frozen=True)
class CandidateFlags:
    heading: ClassVar[str] = "Candidates (default: every preset that fits)"

    model: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="MODEL", help="As for check. May be repeated."),
    ] = None
    stride: Annotated[
        str | None, option("LIST", "Subsampling factors for pixels or feature frames, as in 4,8.")
    ] = None
    frame_ms: Annotated[
        str | None, option("LIST", "Milliseconds per output frame, as in 20,40,80. Approximate.")
    ] = None
    frames: Annotated[str | None, option("LIST", "Output frames that every sample has.")] = None
    width: Annotated[
        str | None, option("LIST", "Fixed image widths to try with each --model and --stride.")
    ] = None
    tokenizer: Annotated[
        list[str] | None,
        option("NAME|FILE", "As for check. May be repeated: each is tried with each candidate."),
    ] = None
    max_loss: Annotated[str, option("P%", "The share of samples that may be lost.")] = "0%"


@dataclass(frozen=True)
class CommonFlags:
    heading: ClassVar[str] = "For all candidates, as for check"

    speed: Annotated[str | None, option("FACTORS", "The worst case is judged.")] = None
    height: Annotated[int | None, option("PIXELS", "Images are scaled to this height.")] = None
    sample_rate: Annotated[int | None, option("HZ", "The rate that stages take.")] = None
    vocab: Annotated[str | None, option("FILE", "The vocabulary.")] = None
    unknown: Annotated[
        Literal["unk", "drop", "skip-sample"] | None,
        option("unk|drop|skip-sample", "What becomes of unknown tokens."),
    ] = None
    normalize: Annotated[str | None, option("STEPS", "How the trainer cleans text.")] = None


@option_groups
def plan(
    manifests: Manifests,
    tried: CandidateFlags,
    common: CommonFlags,
    reading: ManifestFlags,
    files: MediaFlags,
    output: DocumentFlags,
) -> None:
    """Compare model settings by the samples and hours that each would lose, in one pass.

    Names the coarsest setting that loses nothing, or at most --max-loss. Exits with 1 if there
    is none.

    Examples:
      ctcaudit plan train.jsonl
      ctcaudit plan train.jsonl --frame-ms 20,40,80 --tokenizer chars --tokenizer bpe.model
      ctcaudit plan data/train --model zipformer --model wav2vec2 --speed 1.1 --max-loss 0.1%
      ctcaudit plan lines.csv --model crnn --width 100,160,256
    """
    spare_pandas()
    from ctcaudit.audits.check import DatasetOptions
    from ctcaudit.audits.plan import audit
    from ctcaudit.audits.plan.candidates import named_candidates
    from ctcaudit.writers import plan_text

    options, limit = (
        DatasetOptions(**given(common, reading, files)),
        audit.parse_share(tried.max_loss),
    )
    candidates = named_candidates(
        tried.model or [],
        {"stride": tried.stride, "frame_ms": tried.frame_ms, "frames": tried.frames},
        tried.width,
        {"height": common.height, "sample_rate": common.sample_rate},
    )
    with progress_on_stderr() as progress:
        body = audit.run(manifests, options, candidates, tried.tokenizer or [], limit, progress)
    emit(output, "plan", body, partial(plan_text.render, body), ok=body["recommended"] is not None)
