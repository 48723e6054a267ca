"""`ctcaudit explain`: one sample in full, from a manifest or from saved scores."""

from functools import partial
from pathlib import Path

from ctcaudit.commands.caller import Caller, Document
from ctcaudit.commands.explain.explanation import Explanation
from ctcaudit.commands.explain.from_manifest import explain_row
from ctcaudit.commands.explain.from_scores import explain_scores
from ctcaudit.errors import InputError
from ctcaudit.options.commands import ExplainOptions
from ctcaudit.options.declaring import names_of
from ctcaudit.options.groups import ArrayOptions, DatasetOptions
from ctcaudit.report.writers import explain_text
from ctcaudit.sources.arrays.saved import input_paths, read_batch
from ctcaudit.sources.manifest.dataset import open_dataset
from ctcaudit.util.outputs import atomic_path

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_USAGE = "Give one manifest (a quoted glob stands for several), or scores and then labels."


def run(options: ExplainOptions, caller: Caller) -> Document:
    """Explain one sample of a manifest (one file) or of saved scores and labels (two files)."""
    files, picture = list(options.files), Path(options.output) if options.output else None
    if len(files) > 2 or (len(files) == 1 and files[0].lower().endswith(_ARRAY_SUFFIXES)):
        raise InputError("explain takes a manifest, or logits and their labels", _USAGE)
    if picture and picture.suffix.lower() != ".png":
        raise InputError(
            f"--output {picture} is not a .png", "For the report, redirect the output."
        )
    for_scores, for_manifests = names_of(ArrayOptions), names_of(DatasetOptions)
    if len(files) == 1:
        caller.refuse_typed(options, for_scores - for_manifests, "a manifest", _USAGE)
        dataset = open_dataset(files, options)
        caller.protect(dataset.files, options)
        found = explain_row(dataset, options.sample, caller.progress)
    else:
        caller.refuse_typed(options, for_manifests - for_scores, "logits", _USAGE)
        caller.protect(input_paths(files[0], files[1], options), options)
        found = explain_scores(read_batch(files[0], files[1], options), options.sample)
    if picture:
        _draw(found, picture, caller)
    ok = all(finding.severity != "error" for finding in found.findings)
    return Document(found.body, partial(explain_text.render, found.body, found.findings), ok)


def _draw(found: Explanation, path: Path, caller: Caller) -> None:
    from ctcaudit.report.writers import lattice_picture

    if found.lattice is None:
        caller.progress.notice("no picture was drawn, since the label or the frames are not known")
        return
    with atomic_path(path) as scratch:
        lattice_picture.save(found.lattice, explain_text.verdict(found.body), scratch)
