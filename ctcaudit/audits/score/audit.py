"""Everything that `check` finds, and then what the model makes of each sample."""

import math
import shlex
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ctcaudit.audits.check import Dataset, DatasetOptions, map_blocks, resolve
from ctcaudit.audits.check.entry import require_samples
from ctcaudit.audits.check.judging import Criteria, Judged, judge_block, sample_table
from ctcaudit.audits.check.merging import Merge
from ctcaudit.audits.ranking import Ranking
from ctcaudit.audits.score.listening import LONGEST_CLIP_SECONDS, Listener, audible_rows
from ctcaudit.audits.score.saving import LogitsFolder
from ctcaudit.checks.batches import flags_of
from ctcaudit.checks.measured import Measured
from ctcaudit.ctc.devices import cpu_backend
from ctcaudit.errors import InputError
from ctcaudit.models import FrameRule, make_rule
from ctcaudit.models.runners.huggingface import Recognizer
from ctcaudit.results.findings import Finding
from ctcaudit.results.report import Report
from ctcaudit.results.samples import SampleBlock
from ctcaudit.results.tally import Selection
from ctcaudit.sources.recognition.journal import Entry, Journal
from ctcaudit.sources.recognition.misfit import Hearing, ending_of
from ctcaudit.support.progress import Progress
from ctcaudit.wording import counted

_OTHER_MODELS = "For any other model, save its logits and use 'ctcaudit loss --rank'."
_REASONS_NOT_TO_SCORE = {
    *("bad-row", "length-unknown", "input-too-short"),
    *("missing-media", "unreadable-media", "truncated-media"),
}


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(DatasetOptions):
    media: str = "header"
    threshold: float | None = None
    save_logits: Path | None = None
    batch_seconds: float = 60
    device: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.batch_seconds < math.inf:
            raise InputError(f"--batch-seconds is {self.batch_seconds:g}", "Give a number above 0.")


def open_dataset(source: list[str], options: ScoreOptions) -> Dataset:
    """As `resolve`, for a model that has weights and a vocabulary, and manifests with audio."""
    rule = make_rule(options.model)
    if rule is None or rule.files is None or rule.name != rule.files.name:
        raise InputError(
            f"--model {options.model} gives only a number of frames, and score runs a real model",
            "Name a Hugging Face CTC model, such as facebook/wav2vec2-base-960h, or its folder. "
            + _OTHER_MODELS,
        )
    dataset = resolve(source, options)
    for manifest, settings in dataset.parts:
        if settings.kind != "audio":
            raise InputError(
                f"{manifest.name} names no audio", "Name its column with --column audio=NAME."
            )
        if not settings.labeler.has_ids:
            raise InputError(f"{rule.name} holds no tokenizer", "Give --vocab or --tokenizer.")
        if settings.labeler.blank is None:
            raise InputError(f"{rule.name} does not say which id is the blank", "Give --blank.")
    for_training = {f"{rule.name}: {caveat}" for caveat in rule.caveats}
    return replace(dataset, notes=[note for note in dataset.notes if note not in for_training])


def run(
    dataset: Dataset, options: ScoreOptions, selection: Selection, progress: Progress
) -> Report:
    ranking, merge = (
        Ranking(options.threshold),
        Merge(dataset, replace(selection, list_samples=True)),
    )
    settings = dataset.parts[0][1]
    assert settings.rule and settings.rule.files
    rule: FrameRule = settings.rule
    model = Recognizer(settings.rule.files, rule.sample_rate, options.device, options.threads)
    total = sum(map_blocks(dataset, lambda b: int(b.frames[audible_rows(b)].sum()), progress))
    journal = Journal(settings.cache, model.fingerprint, progress.notice)
    backend = cpu_backend(options.threads, progress.notice)  # the model takes far longer
    scored = 0
    with closing(journal), closing(map_blocks(dataset, lambda block: block)) as blocks:
        saved = LogitsFolder(options.save_logits, dataset.files) if options.save_logits else None
        listener = Listener(
            model, rule, backend, journal, saved, options.batch_seconds, progress, total
        )
        for block in blocks:
            names = _file_names(block, len(merge.tally.samples), saved) if saved else []
            results = listener.listen(block, names)
            entries = {row: each for row, each in results.items() if isinstance(each, Entry)}
            merge.add(_judge(block, results, ranking, selection.needs_keys))
            scored += len(entries)
            if saved:
                for row in sorted(entries):
                    saved.add_label(names[row], block.labels.row_ids(row))
    require_samples(dataset, merge)
    merge.finish(outliers=False)
    threshold, notes = ranking.finish(merge.tally)
    if listener.recalled:
        progress.notice(f"{listener.recalled:,} of {scored:,} results came from {journal.path}")
    notes += _unscored_notes(len(merge.tally.samples) - scored)
    if saved:
        saved.finish()
        notes.append(f"to use the saved logits: {_loss_command(saved, settings.labeler.blank)}")
    report = merge.report(notes, scored=scored, threshold=threshold)
    if not scored and report.ok:
        raise InputError(
            "no sample has audio that can be scored",
            f"score needs local files, in clips of up to {LONGEST_CLIP_SECONDS} s.",
        )
    header = {name: value for name, value in report.settings.items() if name != "frames"}
    header |= {"model": rule.name, "device": model.device, "threshold": f"{threshold:.2f}"}
    return replace(report, command="score", settings=header)


def _file_names(block: Measured, first_index: int, saved: LogitsFolder) -> list[str]:
    ids = SampleBlock(sample_table(block)).locate(np.arange(len(block)), first_index)["id"]
    return [saved.name(id, first_index + row) for row, id in enumerate(ids.to_pylist())]


def _judge(
    block: Measured, results: dict[int, Entry | Finding], ranking: Ranking, keys: bool
) -> Judged:
    frames, losses = block.frames.copy(), np.full(len(block), np.nan)
    status = ["invalid"] * len(block)
    hearings: list[Hearing | None] = [None] * len(block)
    faults = []
    for row, result in results.items():
        if isinstance(result, Finding):
            faults.append((row, result))
            continue
        frames[row], loss = result.frames, result.hearing.loss
        if math.isnan(loss):
            faults.append((row, _nan_output(block, row)))
        if max(block.labels.blank_at[row], block.labels.out_of_range_at[row]) < 0:
            status[row] = "nan" if math.isnan(loss) else "inf" if math.isinf(loss) else "ok"
            losses[row], hearings[row] = loss, None if math.isnan(loss) else result.hearing

    judged = judge_block(Criteria(keys=keys), replace(block, frames=frames))
    table = judged.samples.table.append_column("loss", pa.array(losses, mask=~np.isfinite(losses)))
    table = table.append_column("status", pa.array(status, pa.string()))
    labeler = block.labeler
    table = ranking.add(
        table, hearings, block.labels.row_ids, labeler, ending_of(labeler), block.media
    )
    known = {(group.code, row) for group in judged.flags for row in group.rows.tolist()}
    faults = [(row, finding) for row, finding in faults if (finding.code, row) not in known]
    explained = {row for code, row in known if code in _REASONS_NOT_TO_SCORE}
    unheard = [row for row in range(len(block)) if row not in results and row not in explained]
    faults += [(row, _not_scored(block, row)) for row in unheard]
    flags = [*judged.flags, *flags_of(faults)]
    return replace(judged, samples=SampleBlock(table, block.file), flags=flags)


def _nan_output(block: Measured, row: int) -> Finding:
    return Finding(
        "nan-scores",
        "the model's output is not finite",
        "'ctcaudit check --media full' shows whether the audio holds NaN or infinite samples.",
        media=block.media(row),
    )


def _not_scored(block: Measured, row: int) -> Finding:
    """For a sample that `check` passes, which would otherwise seem to fit its transcript."""
    files, seconds = block.inputs.files, block.seconds
    if seconds is not None and block.source(row) is not None:
        message = f"lasts {seconds[row]:.3f} s, and score takes up to {LONGEST_CLIP_SECONDS} s"
    else:
        problem = files.of(row).problem if files else None
        message = f"the audio {problem}" if problem else "names no audio file"
    return Finding("not-scored", message)


def _unscored_notes(count: int) -> list[str]:
    return [f"not scored: {counted(count, 'sample')}, for which an error says why"] * bool(count)


def _loss_command(saved: LogitsFolder, blank: int | None) -> str:
    words = ["ctcaudit", "loss", str(saved.folder), str(saved.labels), "--rank"]
    return shlex.join(words + ["--blank", str(blank)] * bool(blank))
