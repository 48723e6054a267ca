"""Planted samples are named by their index in the dataset, and never by a guess."""

import io
from functools import partial
from itertools import chain, islice, repeat

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import Subset

import ctcaudit
from ctcaudit.torch import CtcWarning, watch
from tests.torch.pipelines import (
    Lines,
    Reader,
    accumulated,
    collate,
    loader_of,
    named,
    prefetched,
    sorting_collate,
)

pytestmark = pytest.mark.filterwarnings("ignore::ctcaudit.torch.CtcWarning")

PLANTED = (5, 17, 40)
EXPECTED = [("Lines", n) for n in PLANTED]


class Validation(Lines):
    pass


def run(batches, model=None):
    model = model or Reader()
    with watch() as watcher:
        for batch in batches():
            model(**batch)
    return watcher.report()


@pytest.mark.parametrize(
    "workers",
    [{}, {"num_workers": 2, "persistent_workers": True}, {"num_workers": 2, "in_order": False}],
)
def test_through_shuffling_workers_and_subsets(workers):
    if "in_order" in workers and torch.__version__ < "2.6":
        pytest.skip("in_order is new in torch 2.6")
    subset = Subset(Subset(Lines(planted=PLANTED), range(47, 1, -1)), range(1, 45))
    loader = loader_of(subset, shuffle=True, **workers)
    report = run(lambda: chain(islice(loader, 0), loader, loader))
    assert named(report) == EXPECTED
    first = report.findings[0]
    assert (first.id, first.details["times"]) == ("line-5", 2)
    assert first.details["text"] == Lines().texts[5]
    assert (report.summary["samples"], report.summary["hidden"]) == (44, 6)
    assert report.to_arrow()["index"].to_pylist() == list(range(3, 47))
    assert len(list(loader)) == len(loader)  # kept workers outlive the watch


@pytest.mark.parametrize("fetching", [iter, prefetched, accumulated])
@pytest.mark.parametrize("collate_fn", [collate, sorting_collate])
@pytest.mark.parametrize("as_ids", [False, True])
def test_with_two_losses_and_validation_in_between(fetching, collate_fn, as_ids):
    torch.manual_seed(0)
    train = loader_of(Lines(planted=PLANTED, as_ids=as_ids), 8, collate_fn, shuffle=True)
    validation = loader_of(Validation(16, (5, 9), seed=1, as_ids=as_ids), 8, collate_fn)

    def batches():
        for step, batch in enumerate(fetching(chain(train, train))):
            yield batch
            if step % 4 == 3:
                yield from fetching(validation)

    report = run(batches, Reader(losses=2))
    assert named(report) == [*EXPECTED, ("Validation", 5), ("Validation", 9)]


def test_a_dataset_that_answers_with_another_sample_names_that_one():
    class Skipping(Lines):
        def __getitem__(self, n):
            return self[n + 4] if n in (1, 4) else super().__getitem__(n)  # they fail to load

    for workers in 0, 1:
        loader = loader_of(Subset(Skipping(12, [8]), range(1, 6)), num_workers=workers)
        assert named(run(lambda: loader)) == [("Skipping", 8)]  # noqa: B023

    class Wrapper(torch.utils.data.Dataset):
        def __init__(self, inner):
            self.inner = inner

        def __getitem__(self, n):
            return dict(self.inner[n])

    for outer in Wrapper(Skipping(12, [8])), torch.utils.data.ConcatDataset([Skipping(12, [8])]):
        [finding] = run(lambda: loader_of(outer, sampler=range(2, 8))).findings  # noqa: B023
        assert (finding.index, finding.id) == (None, "line-8")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_that_retries_in_a_loop_blames_only_the_sample_delivered(workers):
    class Retrying(Lines):
        def __getitem__(self, n):
            while n == 1:  # it fails to load
                n = 8
            return super().__getitem__(n)

    lines = Retrying(12, [3, 8])
    findings = run(lambda: loader_of(lines, sampler=range(6), num_workers=workers)).findings
    assert {(each.index, each.id) for each in findings} == {(3, "line-3"), (None, "line-8")}
    findings = run(lambda: loader_of(lines, num_workers=workers)).findings
    assert [(each.index, each.details["times"]) for each in findings] == [(3, 1), (8, 2)]


def test_a_dataset_that_sorts_or_drops_within_a_batch_gives_no_wrong_index():
    class Sorting(Lines):
        def __getitems__(self, indices):
            return [self[n] for n in sorted(indices)]

    class Dropping(Lines):
        def __getitems__(self, indices):
            return [self[n] for n in indices if n != 5]

    for kind in Sorting, Dropping:
        loader = loader_of(kind(6, [1]), sampler=range(5, -1, -1))
        assert [(f.index, f.id) for f in run(loader.__iter__).findings] == [(None, "line-1")]


def test_subwords_made_after_the_dataset_get_candidates():
    lines = Lines(12)
    lines.frames[8] = 1
    pieces = partial(collate, encode=lambda text: [1 + int(digit) for digit in text[::2]])
    [finding] = run(lambda: loader_of(lines, 6, pieces)).findings
    assert (finding.index, finding.details["candidates"]) == (None, list(range(6, 12)))


def test_an_iterable_dataset_has_ids_and_labels_but_no_index():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return map(Lines(planted=[7]).__getitem__, range(12))

    report = run(lambda: chain(*repeat(loader_of(Stream()), 2)))
    [finding] = report.to_dict()["findings"]
    assert [finding[key] for key in ("index", "id", "times")] == [None, "line-7", 2]
    assert finding["label"] == [int(digit) + 1 for digit in Lines().texts[7]]


class Changed(Lines):
    def __init__(self, change, *arguments, **options):
        super().__init__(*arguments, **options)
        self.change = change

    def __getitem__(self, n):
        return self.change(n, super().__getitem__(n))


def test_a_collate_function_that_drops_the_samples_that_did_not_load():
    lines = Changed(lambda n, item: None if n in (0, 3, 16) else item, planted=PLANTED)
    loader = loader_of(lines, collate_fn=lambda items: collate(list(filter(None, items))))
    report = run(lambda: loader)
    assert named(report) == [("Changed", n) for n in PLANTED]
    assert report.summary["samples"] == 45


@pytest.mark.parametrize(
    ("key", "id"), [("utt_id", "line-5"), ("image_path", "line-5"), ("font_name", "5")]
)
def test_only_a_field_that_names_the_sample_is_its_id(key, id):
    lines = Changed(lambda n, item: {key: item.pop("id")} | item, 12, [5])
    assert [each.id for each in run(lambda: loader_of(lines)).findings] == [id]


def test_a_sampler_that_draws_ids():
    class Keyed(Lines):
        def __getitem__(self, key):
            item = super().__getitem__(int(key[3:]))
            return {name: item[name] for name in ("features", "label")}

    loader = loader_of(Keyed(12, [8]), 6, sorting_collate, sampler=[f"utt{n}" for n in range(12)])
    assert [(each.index, each.id) for each in run(lambda: loader).findings] == [(None, "utt8")]


@pytest.mark.parametrize("in_step", [slice(None), slice(None, None, -1)])
def test_lhotses_cuts_are_named_by_their_ids(in_step):
    """As in icefall: the batch is sorted by duration, and the step encodes the texts."""
    lhotse = pytest.importorskip("lhotse")
    lines, cuts = Lines(24), []
    for n, text in enumerate(lines.texts):
        seconds = 0.04 if n == 7 else 0.3 + n / 10
        cut = lhotse.MonoCut(f"cut-{n}", 0, seconds, 0, recording=silence(lhotse, seconds))
        cut.supervisions = [lhotse.SupervisionSegment(f"s{n}", "r", 0, seconds, text=text)]
        cuts.append(cut)
    features = lhotse.dataset.OnTheFlyFeatures(lhotse.Fbank())
    dataset = lhotse.dataset.K2SpeechRecognitionDataset(True, input_strategy=features)
    sampler = lhotse.dataset.SimpleCutSampler(lhotse.CutSet(cuts), max_cuts=6)
    with watch() as watcher:
        for batch in torch.utils.data.DataLoader(dataset, None, sampler=sampler):
            texts, sizes = (batch["supervisions"][key] for key in ("text", "num_frames"))
            pieces = [[1 + int(digit) for digit in text] for text in texts[in_step]]
            frames = (sizes // 2).tolist()[in_step]
            scores = torch.zeros(max(frames), 6, 11).log_softmax(2)
            targets = torch.tensor(list(chain(*pieces)))
            torch.nn.functional.ctc_loss(scores, targets, frames, list(map(len, pieces)))
    assert [(each.index, each.id) for each in watcher.report().findings] == [(None, "cut-7")]


def silence(lhotse, seconds):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(round(16000 * seconds)), 16000, format="WAV")
    return lhotse.Recording.from_bytes(file.getvalue(), "r")


def test_segments_of_one_recording_are_findings_of_their_own():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (Lines(planted=[2, 7])[n] | {"id": "talk.wav"} for n in range(12))

    findings = run(lambda: loader_of(Stream())).findings
    assert sorted(each.details["text"] for each in findings) == sorted(Lines().texts[2:8:5])


def test_a_fault_that_is_traced_only_at_times_is_one_finding():
    loader = loader_of(Lines(12, [8]))
    begun_before = iter(loader)
    [finding] = run(lambda: chain(begun_before, loader)).findings
    assert (finding.index, finding.details["times"]) == (8, 2)


def test_a_sample_that_only_looks_like_a_traced_one_keeps_its_own_id():
    loader, model = loader_of(Lines(12, [8]), 12), Reader()
    batch = next(iter(loader))
    with watch() as watcher:
        watcher.ids = [f"copy-{n}" for n in range(12)]
        model(**batch)
        watcher.ids = None
        model(**next(iter(loader)))
    assert sorted(each.id for each in watcher.report().findings) == ["copy-8", "line-8"]


def test_an_id_that_a_worker_cannot_send_does_not_hold_up_the_loader():
    class Key(str):
        pass

    lines = Changed(lambda n, item: item | {"id": Key(item["id"])}, 12, [8])
    assert named(run(lambda: loader_of(lines, num_workers=1, timeout=60))) == [("Changed", 8)]


def test_two_datasets_of_one_class_are_told_apart():
    sets = Lines(12, [1]), Lines(6, [1], seed=1), Lines(6, [1], seed=2)
    report = run(lambda: chain(*map(loader_of, sets)))
    assert [name for name, _ in named(report)] == [
        "Lines(len=12)",
        "Lines(len=6)",
        "Lines(len=6)#2",
    ]


def test_a_dataset_that_is_made_anew_is_the_same_only_if_its_labels_are():
    report = run(lambda: (b for seed in (0, 0, 1) for b in loader_of(Lines(12, [1], seed))))
    assert sorted(each.details["times"] for each in report.findings) == [1, 2]


@pytest.mark.parametrize("loss", [torch.nn.functional.ctc_loss, ctcaudit.torch.ctc_loss])
def test_warnings_and_exceptions_keep_the_place_in_the_batch(loss):
    loader = loader_of(Lines(12, [8]))
    with pytest.warns(CtcWarning, match=r"sample 2 \('line-8'\).*dataset index 8 in Lines"):
        assert named(run(lambda: loader, Reader(loss=loss))) == [("Lines", 8)]
    if loss is ctcaudit.torch.ctc_loss:
        loss = partial(loss, on_infinite="raise")
    with watch(on_infinite="raise"), pytest.raises(ctcaudit.InfiniteLossError) as caught:
        [Reader(loss=loss)(**batch) for batch in loader]
    assert [(f.index, f.batch_row, f.dataset_index) for f in caught.value.findings] == [(2, 2, 8)]


@pytest.mark.parametrize("batch_size", [1, 6])
def test_later_nans_point_back_to_the_first_infinite_loss(batch_size):
    model = Reader(zero_infinity=False)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with watch() as watcher:
        for batch in loader_of(Lines(planted=[8]), batch_size):
            model(**batch)["loss"].backward()
            optimizer.step()
    nans, cause = watcher.report().findings
    assert (nans.code, nans.index, cause.code, cause.index) == (
        "nan-scores",
        None,
        "too-few-frames",
        8,
    )
    assert "Lines[8]" in nans.hint


def test_a_last_batch_of_one_is_not_blamed_for_weights_that_are_nan():
    model = Reader()
    torch.nn.init.constant_(model.front.bias, torch.nan)
    [finding] = run(lambda: loader_of(Lines(7)), model).findings
    assert (finding.code, finding.index, finding.details["times"]) == ("nan-scores", None, 2)


def test_watching_changes_no_weight_and_no_random_number():
    def train():
        torch.manual_seed(0)
        model = Reader()
        for batch in loader_of(Lines(planted=PLANTED), shuffle=True):
            model(**batch)["loss"].backward()
        return [each.grad for each in model.parameters()], torch.rand(1)

    with watch():
        watched = train()
    torch.testing.assert_close(watched, train(), rtol=0, atol=0)


def test_another_librarys_hook_on_the_loaders_stays(monkeypatch):
    """SpeechBrain resumes in the middle of an epoch in this way."""
    watch().stop()
    base = torch.utils.data.dataloader._BaseDataLoaderIter
    before = base.__init__

    def resuming(iterator, loader):
        before(iterator, loader)
        next(iterator._sampler_iter)

    monkeypatch.setattr(base, "__init__", resuming)
    loader = loader_of(Lines(12, [2, 8]))
    assert named(run(lambda: loader)) == [("Lines", 8)]
    assert len(list(loader)) == 1


def test_a_fault_of_ours_is_no_pass(monkeypatch):
    monkeypatch.setattr("ctcaudit.monitor.call_checks.batch_block", None)
    [finding] = run(lambda: loader_of(Lines(12, [8]))).findings
    assert (finding.code, "left a call unchecked" in finding.message) == ("not-checked", True)


def test_under_the_hugging_face_trainer_with_accumulation(tmp_path):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=3,
        num_train_epochs=2,
        eval_strategy="steps",
        eval_steps=3,
        save_strategy="no",
        remove_unused_columns=False,
        report_to=[],
        use_cpu=True,
    )
    sets = Lines(planted=PLANTED, as_ids=True), Validation(12, [5], seed=1, as_ids=True)
    with watch() as watcher:
        transformers.Trainer(Reader(losses=2), arguments, collate, *sets).train()
    assert named(watcher.report()) == [*EXPECTED, ("Validation", 5)]


def test_columns_that_the_hugging_face_trainer_removes_still_name_the_sample(tmp_path):
    pytest.importorskip("accelerate")
    datasets, transformers = map(pytest.importorskip, ("datasets", "transformers"))
    lines = Lines(12, [5], as_ids=True)
    soundfile.write(tmp_path / "5.wav", np.zeros(160), 16000)
    rows = [
        {"id": item["id"], "sentence": lines.texts[n], "audio": {"path": f"{tmp_path}/{n}.wav"}}
        | {"features": item["features"].tolist(), "labels": item["label"].tolist()}
        for n, item in enumerate(map(lines.__getitem__, range(12)))
    ]
    dataset = datasets.Dataset.from_list(rows).select(range(11, -1, -1))

    def collate_rows(rows):
        assert "sentence" not in rows[0]
        tensors = [map(torch.tensor, (row["features"], row["labels"])) for row in rows]
        return collate([{"features": features, "label": label} for features, label in tensors])

    options = {"save_strategy": "no", "report_to": [], "use_cpu": True, "num_train_epochs": 1}
    arguments = transformers.TrainingArguments(tmp_path, **options)
    with watch() as watcher:
        transformers.Trainer(Reader(), arguments, collate_rows, dataset).train()
    [finding] = watcher.report().findings
    assert (finding.index, finding.id, finding.details["text"]) == (6, "line-5", lines.texts[5])
    assert finding.details["path"] == finding.media.source == f"{tmp_path}/5.wav"


@pytest.mark.parametrize(("deleted", "found"), [(7, ["blank-suspect"]), (-1, [])])
def test_an_id_that_is_deleted_inside_the_labels(deleted, found):
    def collate_without(items):
        return collate([x | {"label": x["label"][x["label"] != deleted]} for x in items])

    report = run(lambda: loader_of(Lines(24, as_ids=True), collate_fn=collate_without))
    assert ([each.code for each in report.findings], report.to_arrow().num_rows) == (found, 24)


def test_under_lightning(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.reader = Reader(losses=2)

        def training_step(self, batch, _):
            return self.reader(**batch)["loss"]

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(max_epochs=2, val_check_interval=3, accelerator="cpu", **off)
    train = loader_of(Lines(planted=PLANTED), shuffle=True)
    with watch() as watcher:
        trainer.fit(Module(), train, loader_of(Validation(18, [5], seed=1)))
    assert named(watcher.report()) == [*EXPECTED, ("Validation", 5)]
