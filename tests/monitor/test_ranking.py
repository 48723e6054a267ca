"""`--rank`, on a simulated model that reads each sample's true text and sometimes errs."""

import itertools
import pickle

import numpy as np
import pytest
from PIL import Image

from ctcaudit.ctc.targets import Targets
from ctcaudit.ctc.validation import validate_batch
from ctcaudit.monitor import label_history
from ctcaudit.monitor.label_history import LabelHistories
from ctcaudit.monitor.loss_call import DatasetName, LossCall, SampleIdentity
from ctcaudit.monitor.monitor import Monitor, monitors
from ctcaudit.monitor.reporting import training_report
from ctcaudit.monitor.run_tally import RunTally
from ctcaudit.monitor.vocabulary import LabelSpeller
from ctcaudit.options.groups import GateOptions
from ctcaudit.report.gates import Gates
from tests.report.builders import written

LETTERS = "_ abcdefghij"
RANDOM = np.random.default_rng(0)
TRUTH = [
    " ".join("".join(RANDOM.permutation(list(LETTERS[2:]))[:4]) for _ in "123") for _ in range(100)
]
TRUTH[:5] = "abcd efg hij", "bad cafe dig", "hide each jab", "fig bead chef", "ace jig"
LABELS = ["abcd ejg hij", "bad cae dig", "jade big chef", "fig bead ace chef", "", *TRUTH[5:]]


def call(labels, readings, samples, random, sureness=8, is_training=True):
    """Return a call whose scores spell `readings`, with two frames for a letter and one blank."""
    scores = random.normal(size=(len(labels), 54, len(LETTERS))).astype("float32")
    for n, text in enumerate(readings):
        path = [id for letter in text for id in (*[LETTERS.index(letter)] * 2, 0)]
        scores[n, np.arange(54), path + [0] * (54 - len(path))] += sureness
    ids = np.array([LETTERS.index(letter) for letter in "".join(labels)], np.int64)
    targets = Targets(ids, np.cumsum([0, *map(len, labels)]))
    batch = validate_batch(scores, targets, np.full(len(labels), 54), 0)
    return LossCall(batch, scores, "logits", is_training=is_training, samples=samples)


def named(rows, labels=LABELS, instance=""):
    return [SampleIdentity(DatasetName("Lines", 100, 1, instance), n, text=labels[n]) for n in rows]


def tally_of(calls):
    monitors.append(monitor := Monitor("audit", rank=True))
    try:
        for each in calls:
            monitor.observe(each)
    finally:
        monitors.pop()
    return monitor.tally


def epochs(count, labels=LABELS, readings=TRUTH, samples=None, **options):
    random = np.random.default_rng(count)
    for _ in range(count):
        misread = [text.replace("e", "c", random.random() < 0.05) for text in readings]
        yield call(labels, misread, samples or named(range(100), labels), random, **options)


def report(tally, **options):
    return training_report(
        tally, "run", Gates(GateOptions(ignore="empty-label")), rank=True, **options
    )


def suspects(report):
    return {each.index: each for each in report.findings if each.code == "suspect-label"}


def test_wrong_labels_are_found_even_after_they_are_memorised():
    result = report(tally_of(itertools.chain(epochs(16, sureness=20), epochs(20, readings=LABELS))))
    rows, found = result.to_arrow().to_pylist(), suspects(result)
    assert sorted(row["rank"] for row in rows[:5]) == [1, 2, 3, 4, 5]
    assert sorted(found) == [0, 1, 2, 3, 4]
    assert [row["decoded"] for row in rows[5:15]] == TRUTH[5:15]
    assert found[0].message == "has 'ejg' where the model decodes 'efg'"
    spans = [found[n].details["spans"][0] for n in (0, 1, 3)]
    assert [
        (LABELS[n][each["start_char"] : each["end_char"]], each["decoded"])
        for n, each in zip((0, 1, 3), spans, strict=True)
    ] == [("ejg", "efg"), ("cae", rows[1]["decoded"].split()[1]), ("ace", "")]
    assert (spans[0]["start_frame"], spans[0]["end_frame"]) == (15, 24)


def test_a_spelling_that_is_misread_everywhere_blames_no_label():
    readings = [text.replace("a", "b") for text in TRUTH]
    assert report(tally_of(epochs(20, TRUTH, readings))).findings == []


def test_a_model_that_reads_nothing_is_no_pass():
    result = report(tally_of(epochs(6, readings=[""] * 100)))
    assert [each.code for each in result.findings] == ["not-checked"]
    assert "the 100 training samples of Lines," in result.findings[0].message


def test_in_a_label_without_spaces_the_span_is_the_wrong_character():
    labels, readings = ["abcdejgh", *TRUTH[1:]], ["abcdefgh", *TRUTH[1:]]
    [span] = suspects(report(tally_of(epochs(8, labels, readings))))[0].details["spans"]
    assert (span["start_char"], span["end_char"], span["decoded"]) == (5, 6, "f")


def test_a_span_lies_within_the_frames_of_the_step_that_it_comes_from():
    labels, readings = ["abcd efg hij", *TRUTH[1:]], ["abcd efg hib", *TRUTH[1:]]
    [shorter] = epochs(1, labels, labels)
    shorter.batch.frames[0] = 12  # as under speed perturbation
    shorter.scores[0, :12] = shorter.scores[0, :36:3]
    found = suspects(report(tally_of([shorter, *epochs(8, labels, readings)])))
    [span] = found[0].details["spans"]
    assert (span["start_frame"], span["end_frame"]) == (27, 54)


def test_without_an_index_a_sample_is_its_label(tmp_path):
    labels = [TRUTH[1], *TRUTH[1:]]
    (tmp_path / "vocab.txt").write_text("\n".join(["<blank>", "<space>", *LETTERS[2:]]))
    tally = tally_of(epochs(8, labels, samples=[SampleIdentity()] * 100))
    result = report(tally, speller=LabelSpeller(tmp_path / "vocab.txt"))
    rows = result.to_arrow().to_pylist()
    assert [(row["text"], row["rank"]) for row in rows if row["shared_by"] > 1] == [(TRUTH[1], 1)]
    [finding] = result.findings
    assert (len(rows), finding.index, finding.details["decoded"]) == (99, None, TRUTH[0])
    assert "2 samples with this label" in finding.message
    assert b"shared by" in written("text", result) and b"Shared by" in written("html", result)


def test_the_processes_of_a_run_join_and_validation_is_ranked_apart():
    random, total = np.random.default_rng(0), RunTally()
    orders = [random.permutation(80).tolist() for _ in range(8)]

    def part(rows, instance, **options):
        texts = [LABELS[n] for n in rows], [TRUTH[n] for n in rows]
        return call(*texts, named(rows, instance=instance), random, **options)

    for process in 0, 1:
        calls = [part(order[process::2], str(process)) for order in orders]
        calls += [part(range(70, 100), str(process), is_training=False) for _ in orders]
        total.add(pickle.loads(pickle.dumps(tally_of(calls))))
    rows = report(total).to_arrow().to_pylist()
    assert [(row["split"], row["visits"]) for row in rows[:80]] == [("training", 8)] * 80
    assert sorted(row["rank"] for row in rows[80:]) == list(range(1, 21))


def test_an_indexed_sample_is_not_blamed_for_others_that_share_its_label():
    labels, samples = [TRUTH[2], TRUTH[2], *TRUTH[2:]], named(range(100))
    samples[:2] = [samples[0]._replace(index=None, candidates=(0, 1))] * 2
    assert list(suspects(report(tally_of(epochs(8, labels, samples=samples))))) == [None]


def test_a_suspect_has_its_image(tmp_path):
    Image.new("L", (9, 9)).save(path := tmp_path / "line.png")
    samples = [each._replace(path=str(path)) for each in named(range(100))]
    media = suspects(report(tally_of(epochs(8, samples=samples))))[2].media
    assert (media.kind, media.source) == ("image", str(path))


def test_memory_grows_with_the_samples_up_to_a_limit_and_not_with_the_steps(monkeypatch):
    few, many = (len(pickle.dumps(tally_of(epochs(count)).histories)) for count in (2, 20))
    assert many < 1.05 * few
    monkeypatch.setattr(label_history, "MOST_SAMPLES", 60)
    result = report(tally_of(epochs(8)))
    assert result.to_arrow()["rank"].null_count == 40
    assert "not-checked" in {each.code for each in result.findings}


@pytest.mark.parametrize("seed", range(20))
def test_the_evidence_follows_from_the_best_enumerated_path(seed):
    random = np.random.default_rng(seed)
    frames, scores = random.integers(2, 7), 3 * random.standard_normal((1, 7, 3), "float32")
    scores[0, frames:] = np.nan
    batch = validate_batch(
        scores, Targets(np.array([1, 0]), np.array([0, 2])), np.array([frames]), 2
    )
    histories = LabelHistories.of_call(LossCall(batch, scores, "logits", samples=named([0])))
    [history] = histories.samples.values()

    def spelled(path):
        return [id for id, _ in itertools.groupby(path) if id != 2]

    log_probs = scores[0, :frames] - np.logaddexp.reduce(scores[0, :frames], 1, keepdims=True)
    paths = [each for each in itertools.product(range(3), repeat=frames) if spelled(each) == [1, 0]]
    path = max(paths, key=lambda each: log_probs[np.arange(frames), each].sum())
    best, top = log_probs.argmax(axis=1), log_probs.max(axis=1)
    # Of two tokens, one is no neighbour only to the blanks beyond the other.
    is_outside = [
        np.arange(frames) < path.index(1),
        np.arange(frames) >= frames - path[::-1].index(0),
    ]
    is_inserted = (is_outside[0] & (best == 0)) | (is_outside[1] & (best == 1))
    lost = (top - log_probs[np.arange(frames), path]) * np.where(is_inserted, 2, 0.25)
    costs = lost[: path.index(0)].sum(), lost[frames - path[::-1].index(1) :].sum()
    expected = np.log1p(np.array(costs) / (0.5 - top.sum()))
    assert np.frombuffer(history.evidence, "f4") == pytest.approx(expected, abs=1e-5)
    assert history.decoding.tolist() == spelled(best)


@pytest.mark.parametrize("name", ["html", "csv", "json", "sarif", "text"])
def test_a_ranked_report_with_unnamed_and_unranked_rows_can_be_written(name):
    labels = [*LABELS[:99], "ab" * 40]  # too long for its frames
    samples = [named([0])[0]._replace(index=None), *named(range(1, 100), labels)]
    assert b"ejg" in written(name, report(tally_of(epochs(8, labels, samples=samples))))
