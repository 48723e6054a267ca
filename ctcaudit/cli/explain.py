"""`ctcaudit explain`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ctcaudit.cli import config, streams
from ctcaudit.cli.dataset import DatasetFlags, given
from ctcaudit.cli.document import DocumentFlags, emit
from ctcaudit.cli.groups import option_groups
from ctcaudit.cli.loss import BatchFlags
from ctcaudit.cli.progress import progress_on_stderr
from ctcaudit.cli.startup import spare_pandas
from ctcaudit.errors import InputError
from ctcaudit.files.outputs import atomic_path, check_destinations

if TYPE_CHECKING:
    from ctcaudit.audits.explain.sample import Explanation

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_USAGE = "Give one manifest (a quoted glob stands for several), or scores and then labels."


@dataclass(frozen=True)
class PictureFlags:
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE.png", help="Also draw the lattice."),
    ] = None

    def __post_init__(self) -> None:
        if self.output and self.output.suffix.lower() != ".png":
            raise InputError(
                f"--output {self.output} is not a .png", "For the report, redirect the output."
            )

    def check(self, inputs: list[Path]) -> None:
        check_destinations([self.output] if self.output else [], inputs)


@option_groups
def explain(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="MANIFEST | LOGITS LABELS", help="As check takes it, or as loss takes them."
        ),
    ],
    sample: Annotated[
        str, typer.Option(metavar="ID", help="The sample's id or, failing that, its index from 0.")
    ],
    picture: PictureFlags,
    dataset: DatasetFlags,
    batch: BatchFlags,
    report: DocumentFlags,
) -> None:
    """Show one sample in full.

    From a manifest: its tokens and repeats, its size after each stage of the model, and the
    smallest fix. From logits: the best path, the greedy decoding, and what costs most.

    Examples:
      ctcaudit explain manifest.csv --sample utt04 --model wav2vec2
      ctcaudit explain logits.npy labels.txt --sample 7 --output lattice.png
    """
    spare_pandas()
    from ctcaudit.writers import explain_text

    if len(files) > 2 or (len(files) == 1 and files[0].lower().endswith(_ARRAY_SUFFIXES)):
        raise InputError("explain takes a manifest, or logits and their labels", _USAGE)
    if len(files) == 1:
        _refuse(given(batch), given(BatchFlags()), "a manifest")
        found = _from_manifest(files, sample, dataset, picture)
    else:
        for_both = given(dataset.labels) | {"encoding": dataset.reading.encoding}
        _refuse(given(dataset), given(DatasetFlags()) | for_both, "logits")
        found = _from_scores(files, sample, dataset, batch, picture)
    body = found.to_dict()
    if picture.output:
        _draw(found, explain_text.verdict(body), picture.output)
    emit(report, "explain", body, partial(explain_text.render, body, found.findings), ok=found.ok)


def _refuse(flags: dict[str, Any], harmless: dict[str, Any], source: str) -> None:
    """A typed flag must not be ignored. A configured one may be meant for the other form."""
    for name, value in flags.items():
        if value != harmless.get(name) and name not in config.in_use.get().values:
            raise InputError(f"--{name.replace('_', '-')} does not apply to {source}", _USAGE)


def _from_manifest(
    files: list[str], sample: str, flags: DatasetFlags, picture: PictureFlags
) -> "Explanation":
    from ctcaudit.audits.check import DatasetOptions, resolve
    from ctcaudit.audits.explain.manifest import explain_row

    dataset = resolve(files, DatasetOptions(**given(flags)))
    picture.check(dataset.files)
    with progress_on_stderr() as progress:
        found = explain_row(dataset, sample, progress)
    picture.check(found.media)
    return found


def _from_scores(
    files: list[str], sample: str, flags: DatasetFlags, batch: BatchFlags, picture: PictureFlags
) -> "Explanation":
    from ctcaudit.audits.explain.scores import explain_scores
    from ctcaudit.audits.loss.reading import input_paths
    from ctcaudit.labels import LabelOptions

    if flags.labels.unknown == "skip-sample":
        raise InputError("--unknown skip-sample does not apply to logits", "Give unk or drop.")
    labelling = LabelOptions(**given(flags.labels))
    inputs = batch.inputs(files[0], files[1], flags.reading.encoding, labelling)
    picture.check(input_paths(inputs))
    return explain_scores(inputs, sample)


def _draw(found: "Explanation", title: str, path: Path) -> None:
    from ctcaudit.writers import lattice_picture

    if found.lattice is None:
        streams.tell("note: no picture was drawn, since the label or the frames are not known\n")
        return
    with atomic_path(path) as scratch:
        lattice_picture.draw(found.lattice, title).save(scratch, "PNG", optimize=True)
