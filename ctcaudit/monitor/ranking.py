"""Rank the samples of a training run by the evidence against their labels, and flag clear cases.

A model misreads some spellings everywhere, such as doubled letters. So each token's evidence is
divided by what is usual for the same pair of tokens in other places. The constants were chosen on
runs like those of benchmarks/planted_labels.py, with other seeds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctcaudit.checks.check import Note
from ctcaudit.ctc.counting import count_repeats, offsets_of
from ctcaudit.ctc.spans import Span, WordBreaks
from ctcaudit.inference.label_quality import as_text, error_rate, span_entries, word_breaks
from ctcaudit.labels import Labeler
from ctcaudit.labels.plain import Chars, Ids
from ctcaudit.labels.vocabulary import Vocabulary
from ctcaudit.monitor.label_history import MOST_SAMPLES, History, LabelHistories
from ctcaudit.monitor.loss_call import DatasetName
from ctcaudit.monitor.vocabulary import LabelSpeller
from ctcaudit.report.findings import Excerpt, Finding, LeftOut
from ctcaudit.util.wording import counted, quoted

# A label is a suspect at this many times the usual evidence, in one token or over all of them.
_TOKEN_LIMIT, _LABEL_LIMIT = 7.5, 2.3
# Added to the usual evidence, and divided by the visits: a single misreading proves little.
_TOKEN_PRIOR, _LABEL_PRIOR = 1.0, 0.25
_PAIR_PRIOR = 3  # occurrences, with which the mean of all tokens enters that of a pair
_MOST_ERROR = 0.5  # of the median sample at its best, for a model that has learnt to read
_LEAST_SHOWN_MISFIT = 0.25  # below it, the model misread only while it was still learning
_FEWEST_VISITS = 5  # for the evidence to outweigh those priors

_COLUMNS = pa.schema(
    {
        **dict.fromkeys(("index", "label_length", "repeats", "frames"), pa.int64()),
        **dict.fromkeys(("rank", "visits", "shared_by"), pa.int64()),
        **dict.fromkeys(("loss", "misfit"), pa.float64()),
        **dict.fromkeys(("id", "text", "decoded", "split"), pa.string()),
    }
)


class RankedRows(NamedTuple):
    """One dataset's ranked samples, and the `suspect-label` findings by row of the table."""

    table: pa.Table
    suspects: dict[int, Finding]


NO_ROWS = RankedRows(_COLUMNS.empty_table(), {})


class Ranking(NamedTuple):
    """The ranked samples of each dataset, and the findings and notes about the whole run."""

    datasets: dict[DatasetName | None, RankedRows]
    conclusions: list[Finding | Note]


def rank_samples(
    histories: LabelHistories,
    same_dataset: Mapping[DatasetName | None, DatasetName | None],
    speller: LabelSpeller | None = None,
) -> Ranking:
    """Rank each dataset's training samples, and apart from them its validation samples.

    `same_dataset` maps the instances of a dataset, such as those of several processes, to one.
    """
    groups = _groups(histories, same_dataset)
    vocabulary = speller and histories.head and speller.vocabulary(*histories.head)
    vocabulary = vocabulary or _vocabulary_of_texts(list(histories.samples.values()))
    labeler = Labeler(Chars(), vocabulary) if vocabulary else Labeler(Ids())
    ranking = Ranking({}, list(_unranked(histories)))
    for (dataset, is_training), group in groups.items():
        split = "training" if is_training else "validation"
        table, suspects = _ranked(group, split, labeler)
        if np.median([each.least_error for each in group]) > _MOST_ERROR:
            suspects = {}
            ranking.conclusions.append(_not_learnt(len(group), dataset, split))
        elif np.median([each.visits for each in group]) < _FEWEST_VISITS:
            text = f"fewer than {_FEWEST_VISITS} epochs leave most wrong labels unflagged"
            ranking.conclusions.append(Note(LeftOut(text)))
        earlier = ranking.datasets.get(dataset, NO_ROWS)
        suspects = earlier.suspects | {len(earlier.table) + n: f for n, f in suspects.items()}
        ranking.datasets[dataset] = RankedRows(pa.concat_tables([earlier.table, table]), suspects)
    return ranking


def _groups(
    histories: LabelHistories, same_dataset: Mapping[DatasetName | None, DatasetName | None]
) -> dict[tuple[DatasetName | None, bool], list[History]]:
    """Return the histories by dataset and by whether they were trained on, one for each sample."""
    joined = LabelHistories()
    for (dataset, is_training, name), history in histories.samples.items():
        joined.add_sample((same_dataset.get(dataset, dataset), is_training, name), history)
    indexed = {
        (is_training, history.label): history.visits
        for (_, is_training, name), history in joined.samples.items()
        if isinstance(name, int)
    }
    groups: defaultdict[tuple[DatasetName | None, bool], list[History]] = defaultdict(list)
    for (dataset, is_training, name), history in joined.samples.items():
        if isinstance(name, int):
            is_twin = not is_training and (dataset, True, name) in joined.samples
        else:  # a sample that usually gets its index is known by its label in the other calls
            is_twin = history.visits < indexed.get((is_training, history.label), 0)
        if not is_twin:
            groups[dataset, is_training].append(history)
    return dict(sorted(groups.items(), key=lambda item: not item[0][1]))


def _ranked(group: Sequence[History], split: str, labeler: Labeler) -> RankedRows:
    """Return the table and the suspects of samples that are ranked together."""
    labels = [each.ids for each in group]
    visits = np.array([each.visits for each in group])
    is_named = np.array([(each.sample.index, each.sample.id) != (None, None) for each in group])
    shared_by = np.where(is_named, 1, np.rint(visits / np.quantile(visits, 0.25)).clip(1))
    lengths = np.array([len(label) for label in labels])
    offsets = offsets_of(lengths.clip(1))
    tokens, wholes = _misfits(group, offsets, visits)
    # Of two samples that are known by one label, the right one halves the other's evidence.
    wholes *= shared_by.clip(max=2)
    misfits = np.maximum(np.maximum.reduceat(tokens, offsets[:-1]), wholes)
    losses = np.array([each.loss for each in group]) / visits
    texts = [_text(each, labeler) for each in group]
    decodings = [
        text
        if not each.least_error and misfit < _LEAST_SHOWN_MISFIT
        else as_text(each.decoding, labeler)
        for each, text, misfit in zip(group, texts, misfits.tolist(), strict=True)
    ]
    columns = {
        "index": [each.sample.index for each in group],
        "label_length": lengths,
        "repeats": count_repeats(np.concatenate(labels), offsets_of(lengths)),
        "frames": [each.clearest.frames for each in group],
        "rank": np.lexsort((-losses, -misfits)).argsort() + 1,
        "loss": losses,
        "misfit": misfits,
        "id": [encodable(each.sample.id) for each in group],
        "text": list(map(encodable, texts)),
        "decoded": list(map(encodable, decodings)),
        "split": [split] * len(group),
        "visits": visits,
        "shared_by": shared_by.astype(int),
    }
    table = pa.table(columns, _COLUMNS)
    suspects = {}
    for n in np.flatnonzero(misfits > 1).tolist():
        [row], own = table.slice(n, 1).to_pylist(), tokens[offsets[n] : offsets[n + 1]]
        suspects[n] = _suspect(group[n], row, own, labeler)
    return RankedRows(table, suspects)


def _misfits(
    group: Sequence[History], offsets: np.ndarray, visits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the misfit of each token and of each whole label. Above 1 is suspect.

    The tokens of label n are those from `offsets[n]` on. An empty label has one, with the id -1.
    """
    starts, sizes = offsets[:-1], np.diff(offsets)
    token_visits = np.repeat(visits.astype("f4"), sizes)
    evidence = np.frombuffer(b"".join(each.evidence for each in group), "f4") / token_visits
    ids = np.frombuffer(b"".join(each.label or b"\xff" * 4 for each in group), "i4")
    before, after = np.roll(ids, 1), np.roll(ids, -1)
    before[starts], after[offsets[1:] - 1] = -2, -2
    mean = evidence.mean()
    # Repeated tokens are hard for every CTC model, even where their pair is too rare to show it.
    is_repeat = (ids == before) | (ids == after)
    floor = is_repeat * np.float32(evidence[is_repeat].sum() / max(is_repeat.sum(), 1))
    usual, prior = floor, _PAIR_PRIOR * np.maximum(mean, floor)
    for neighbours in before, after:
        keys = np.column_stack([ids, neighbours]).view(np.int64).ravel()
        pair = pa.array(keys).dictionary_encode().indices.to_numpy()
        sums, counts = (np.bincount(pair, each).astype("f4") for each in (evidence, None))
        elsewhere = (sums[pair] - evidence + prior) / (counts[pair] - 1 + _PAIR_PRIOR)
        usual = np.maximum(usual, elsewhere)
    usual += 2 * mean
    tokens = evidence / (usual + _TOKEN_PRIOR / token_visits)
    wholes = np.add.reduceat(evidence / (usual + _LABEL_PRIOR / token_visits), starts) / sizes
    return tokens / _TOKEN_LIMIT, wholes / _LABEL_LIMIT


def _suspect(
    history: History, row: dict[str, Any], misfits: np.ndarray, labeler: Labeler
) -> Finding:
    """Return the finding for a sample, given its row of the table and the misfit of each token."""
    label, decoding = history.ids, history.decoding
    separator = labeler.vocabulary.space if labeler.vocabulary else None
    spans = _spans(history, word_breaks(labeler, separator), misfits)
    entries = span_entries(sorted(spans, key=lambda each: -each.cost), label, labeler, row["text"])
    rate = error_rate(label, decoding, labeler, separator)
    wrong, right = row["text"], row["decoded"]
    if entries and rate <= _MOST_ERROR:
        wrong, right = entries[0]["label"], entries[0]["decoded"]
    wrong, right = (quoted(text) if text else "nothing" for text in (wrong, right))
    message = f"has {wrong} where the model decodes {right}"
    if row["shared_by"] > 1:
        message += f", in one of about {row['shared_by']:,} samples with this label"
    details = {name: row[name] for name in ("misfit", "decoded", "text", "rank", "split", "visits")}
    return Finding(
        "suspect-label",
        message,
        id=history.sample.id,
        index=history.sample.index,
        details=details | {"cer": rate, "label": label.tolist(), "spans": entries},
        excerpt=Excerpt(row["text"]),
        media=history.sample.media,
        transcript=row["text"],
        rank=row["misfit"],
    )


def _spans(history: History, breaks: WordBreaks, misfits: np.ndarray) -> Iterator[Span]:
    """Yield a span for each word that has a high misfit and differs from the model's decoding."""
    from rapidfuzz.distance import Levenshtein

    label, decoding = history.ids.tolist(), history.decoding.tolist()
    breaks = breaks.for_comparing(label, decoding)
    places = breaks.words(label)
    written = [tuple(label[each.start : each.stop]) for each in places]
    decoded = [tuple(decoding[each.start : each.stop]) for each in breaks.words(decoding)]
    costs, starts = np.frombuffer(history.clearest.places, "f4").reshape(-1, 2).T
    frames = [*starts[: len(label)].astype(int).tolist(), history.clearest.frames]
    for each in Levenshtein.editops(written, decoded):
        edit, ours, theirs = each.tag, each.src_pos, each.dest_pos
        start = places[ours].start if ours < len(places) else len(label)
        stop = start if edit == "insert" else places[ours].stop
        nearby = slice(max(start - 1, 0), stop + 1) if edit == "insert" else slice(start, stop)
        if misfits[nearby].max() >= misfits.max() / 2:
            tokens = tuple(label[start:stop]), () if edit == "delete" else decoded[theirs]
            first = frames[nearby.start] if label else 0
            yield Span(first, frames[stop], float(costs[nearby].max()), 0.0, *tokens, start)


def _text(history: History, labeler: Labeler) -> str:
    """Return the sample's transcript if it is known, and otherwise its decoded label."""
    text = history.sample.text
    return as_text(history.ids, labeler) if text is None else text


def _vocabulary_of_texts(histories: Sequence[History]) -> Vocabulary | None:
    """Return the character of each id, if the samples' texts have one character for each."""
    pairs: Counter[tuple[str, int]] = Counter()
    for each in histories:
        if each.sample.text is not None and len(each.sample.text) == len(ids := each.ids.tolist()):
            pairs.update(zip(each.sample.text, ids, strict=True))
    characters = {id: character for (character, id), _ in reversed(pairs.most_common())}
    explained = sum(n for (text, id), n in pairs.items() if text.lower() == characters[id].lower())
    if 2 * explained <= sum(len(each.ids) for each in histories if each.sample.text):
        return None
    ids_of = {character: id for id, character in characters.items()}
    return Vocabulary("the texts", "", ids_of, max(characters) + 1, spaces=(" ",))


def _unranked(histories: LabelHistories) -> Iterator[Finding | Note]:
    """Yield a finding or a note for the samples and losses that could not be ranked."""
    if histories.other_heads and histories.head:
        yield Note(LeftOut(f"only the loss over {histories.head[0]:,} classes was ranked"))
    if not histories.samples:
        message = "no label was ranked, since no loss call had scores that its labels fit"
        yield Finding("not-checked", message, "Correct the other errors first.", subject="rank")
    if histories.not_kept:
        message = f"only the first {MOST_SAMPLES:,} samples were ranked"
        yield Finding("not-checked", message, "Rank the dataset in parts.", subject="rank")


def _not_learnt(count: int, dataset: DatasetName | None, split: str) -> Finding:
    samples = counted(count, f"{split} sample") + (f" of {dataset.kind}" if dataset else "")
    return Finding(
        "not-checked",
        f"the model has not learnt to read the {samples}, so the ranks mean little",
        "Train until the loss has fallen well below its first plateau, or start from a checkpoint.",
        subject=f"rank of {split} samples",
    )


def encodable(text: str | None) -> str | None:
    """Escape the lone surrogates in a text, such as a file name, which Arrow would refuse."""
    return text and text.encode(errors="backslashreplace").decode()
