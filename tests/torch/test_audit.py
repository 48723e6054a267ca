"""A dry epoch finds the samples whose loss is infinite in a real one, and leaves no trace."""

import copy
import json
import random
import runpy
from collections import defaultdict
from itertools import count

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DistributedSampler, SubsetRandomSampler, WeightedRandomSampler

import ctcaudit
from ctcaudit.torch import audit
from tests.support import ROOT, parse_report
from tests.torch.pipelines import (
    CLASSES,
    FEATURES,
    STRIDE,
    Lines,
    Reader,
    loader_of,
    named,
    sorting_collate,
)

PLANTED = (5, 17)
EXPECTED = [("Lines", n) for n in PLANTED]


def really_infinite(loader, step, monkeypatch):
    """By torch's own loss of each sample, in a loader that does not shuffle."""
    losses, torchs = [], torch.ctc_loss

    def spy(*arguments):
        losses.extend(torchs(*arguments[:5], 0, False).tolist())
        return torchs(*arguments)

    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(torch, "ctc_loss", spy)
        for batch in loader:
            step(batch)
    return np.flatnonzero(np.isinf(losses)).tolist()


class Layered(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(FEATURES, 8, STRIDE, STRIDE), nn.BatchNorm1d(8), nn.ReLU(True)
        )
        self.kind, self.head = kind, nn.Linear(8, CLASSES)
        if kind == "attention":
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.middle = nn.TransformerEncoder(layer, 2)
        else:
            self.middle = getattr(nn, kind)(
                8, 4, 2, bidirectional=True, batch_first=True, dropout=0.1
            )

    def forward(self, features, sizes):
        hidden, frames = self.front(features.transpose(1, 2)).transpose(1, 2), sizes // STRIDE
        if self.kind == "attention":
            padding = torch.arange(hidden.shape[1]) >= frames[:, None]
            hidden = self.middle(hidden, src_key_padding_mask=padding)
        else:
            packed = pack_padded_sequence(hidden, frames, batch_first=True, enforce_sorted=False)
            hidden, frames = pad_packed_sequence(self.middle(packed)[0], batch_first=True)
        assert not hidden.isnan().any()
        return self.head(hidden).log_softmax(2).transpose(0, 1), frames


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "attention"])
@pytest.mark.parametrize("dry", [True, False])
def test_a_whole_training_step_leaves_no_trace(kind, dry):
    model = Layered(kind)
    optimizer = torch.optim.AdamW(model.parameters(), 1.0)
    model.head.bias.grad = torch.ones(CLASSES)

    def step(batch):
        device = next(model.parameters()).device
        scores, frames = model(batch.pop("features").to(device), batch["sizes"])
        loss = F.ctc_loss(scores, batch["labels"], frames, batch["label_lengths"])
        (loss / 2).backward()
        optimizer.step()
        model.head.weight.data.mul_(random.random() + np.random.random())
        model.front.eval()
        return loss.item(), scores.argmax(2).tolist()

    def state():
        rng_state = torch.get_rng_state(), np.random.get_state()[1:3], random.getstate()[1]
        modes = [each.training for each in model.modules()]
        return model.state_dict(), model.head.bias.grad, rng_state, modes, shuffler.get_state()

    shuffler = torch.Generator()
    loader = loader_of(Lines(24, PLANTED), shuffle=True, generator=shuffler)
    before = copy.deepcopy(state())
    report = audit(model, loader, step, dry=dry)
    assert named(report) == EXPECTED
    assert report.settings["arithmetic"] == ("skipped" if dry else "computed")
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


@pytest.mark.parametrize("loss", [F.ctc_loss, ctcaudit.torch.ctc_loss])
def test_the_default_step_and_the_report(loss):
    report = audit(Reader(losses=2, loss=loss), loader_of(Lines(24, PLANTED)), epochs=2, all=True)
    document = parse_report(json.dumps(report.to_dict()))
    assert named(document) == EXPECTED
    assert [document["summary"][key] for key in ("samples", "calls", "hidden")] == [24, 16, 4]
    assert report.settings["arithmetic"] == "skipped"
    assert ctcaudit.torch.counts().samples == 0


@pytest.mark.parametrize("read", [lambda x: x, lambda x: x.tolist()])
def test_lengths_that_come_from_the_models_values_are_computed(read):
    model = nn.Conv1d(FEATURES, CLASSES, STRIDE, STRIDE, bias=False)

    def step(batch):
        scores = model((batch["features"] + (batch["features"] != 0)).transpose(1, 2))
        frames = read((scores != 0).any(1).sum(1))  # as the padding stays 0
        F.ctc_loss(
            scores.permute(2, 0, 1).log_softmax(2), batch["labels"], frames, batch["label_lengths"]
        )

    report = audit(
        model, loader_of(torch.utils.data.Subset(Lines(24, PLANTED), range(1, 24))), step
    )
    assert (named(report), report.settings["arithmetic"]) == (EXPECTED, "computed")


def test_labels_that_the_step_looks_up_are_named_by_running_each_sample_alone():
    lines, model = Lines(24, PLANTED), Reader()
    loader = torch.utils.data.DataLoader(range(24), 8, shuffle=True)
    report = audit(model, loader, lambda batch: model(**sorting_collate([lines[n] for n in batch])))
    assert named(report) == [("range", n) for n in PLANTED]


def test_more_epochs_find_what_only_stretching_breaks():
    class Stretched(Lines):
        def __getitem__(self, n):
            item = super().__getitem__(n)
            return item | {"features": item["features"][: -2 if random.random() < 0.2 else None]}

    lines = Stretched(12, [7])
    lines.frames[7] += 1
    random.seed(5)
    assert named(audit(Reader(), loader_of(lines))) == []
    [finding] = audit(Reader(), loader_of(lines), epochs=20).findings
    assert finding.index == 7
    assert 0 < finding.details["times"] < 20


@pytest.mark.parametrize("workers", [0, 1])
def test_a_step_that_raises_is_traced_to_its_sample(workers):
    class Damaged(Lines):
        def __getitem__(self, n):
            return 1 / 0 if n == 14 else super().__getitem__(n)

    model, lines = Reader(), Damaged(24, [4])
    lines.frames[2] = lines.frames[3] = 0

    def step(batch):
        assert batch["sizes"].all(), "no frames"
        model(**batch)

    report = audit(model, loader_of(lines, num_workers=workers), step)
    assert [(each.index, each.code, each.id) for each in report.findings] == [
        (2, "step-failed", "line-2"),
        (3, "step-failed", "line-3"),
        (4, "too-few-frames", "line-4"),
        (14, "step-failed", "14"),
    ]
    assert "AssertionError: no frames" in report.findings[0].message
    assert report.summary["samples"] == 24


def test_an_input_too_small_for_a_convolution_fails_as_in_a_real_run():
    lines = Lines(3)
    lines.frames[1] = 0
    [finding] = audit(Reader(), loader_of(lines, 1)).findings
    assert (finding.index, finding.details["exception"]) == (1, "RuntimeError")


@pytest.mark.parametrize(
    ("step", "words"), [(len, "never calls"), (lambda batch: batch["x"], "raises on every batch")]
)
def test_a_step_that_reaches_no_loss_is_refused(step, words):
    with pytest.raises(ctcaudit.InputError, match=words):
        audit(Reader(), loader_of(Lines(4)), step)


def test_a_step_that_always_raises_after_its_loss_blames_no_sample():
    model = Reader()
    with pytest.raises(ctcaudit.InputError, match="raises on every batch: ZeroDivision") as caught:
        audit(model, loader_of(Lines(12)), lambda batch: 1 / model(**batch)["loss"].item())
    assert "End the step at its loss" in caught.value.hint


def test_a_batch_sampler_that_has_no_length():
    class Pairs:
        def __iter__(self):
            return ([n, n + 12] for n in range(12))

    loader = loader_of(Lines(24, PLANTED), 1, batch_sampler=Pairs())
    assert named(audit(Reader(), loader)) == EXPECTED


def test_a_loader_that_accelerate_has_prepared():
    accelerate = pytest.importorskip("accelerate")
    lines = Lines(12, [5])
    lines.texts[9] = "x"  # which the collate function cannot encode
    loader = accelerate.Accelerator(cpu=True).prepare(loader_of(lines, shuffle=True))
    found = [(each.index, each.code) for each in audit(Reader(), loader).findings]
    assert found == [(5, "too-few-frames"), (9, "step-failed")]


def test_a_step_that_works_on_its_gradients():
    model, scaler = Reader(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), 1.0)

    def step(batch):
        with torch.autocast("cpu"):
            loss = model(**batch)["loss"]
        loss.retain_grad()
        loss.register_hook(torch.nan_to_num)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    report = audit(model, loader_of(Lines(24, PLANTED)), step)
    assert (named(report), report.settings["arithmetic"]) == (EXPECTED, "skipped")
    assert "the end of the step was not run" in report.notes[0]


def test_a_tensor_that_only_takes_its_type_from_the_output_reads_no_value():
    model = nn.Conv1d(FEATURES, CLASSES, STRIDE, STRIDE)

    def step(batch):
        scores = model(batch["features"].transpose(1, 2)).permute(2, 0, 1).log_softmax(2)
        frames = scores.new_tensor((batch["sizes"] // STRIDE).tolist(), dtype=torch.long)
        F.ctc_loss(scores, batch["labels"], frames, batch["label_lengths"])

    report = audit(model, loader_of(Lines(24, PLANTED)), step)
    assert (named(report), report.settings["arithmetic"]) == (EXPECTED, "skipped")


def test_a_step_that_skips_its_loss_for_a_value_is_computed():
    model = Reader()

    def step(batch):
        if model.front(batch["features"].transpose(1, 2)).std() > 0:
            model(**batch)

    assert named(audit(model, loader_of(Lines(24, PLANTED)), step)) == EXPECTED


def test_batches_that_the_step_skips_do_not_hide_the_next():
    model, lines = Reader(), Lines(12, [7], as_ids=True)
    lines.texts = ["7"] * 12
    lines.frames = [0 if n == 7 else 3 for n in range(12)]
    numbers = iter(range(12))
    report = audit(model, loader_of(lines, 2), lambda batch: next(numbers) % 2 and model(**batch))
    assert [each.index for each in report.findings] == [7]


SAMPLERS = {
    "drop_last": lambda lines: {"drop_last": True},
    "shuffled": lambda lines: {"drop_last": True, "shuffle": True},
    "one rank": lambda lines: {"sampler": DistributedSampler(lines, 4, 0)},
    "weighted": lambda lines: {"sampler": WeightedRandomSampler([1] * 19, 6, False)},
    "listed": lambda lines: {"sampler": range(19), "drop_last": True},
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samples_that_an_epoch_leaves_out_are_judged_in_a_full_batch(sampler):
    model, lines = Reader(), Lines(19, [1, 18])

    def step(batch):
        assert len(batch["sizes"]) > 1, "as for batch normalisation"
        model(**batch)

    report = audit(model, loader_of(lines, **SAMPLERS[sampler](lines)), step)
    assert (named(report), report.summary["samples"]) == ([("Lines", 1), ("Lines", 18)], 19)
    assert [each.details["times"] for each in report.findings] == [1, 1]


def test_samples_that_the_sampler_excludes_are_not_blamed():
    report = audit(Reader(), loader_of(Lines(12, [11]), sampler=SubsetRandomSampler(range(10))))
    assert (report.findings, report.summary["left_out"][1:]) == (
        [],
        ["the sampler never draws 2 samples"],
    )


def test_drop_last_on_an_iterable_dataset_is_no_pass():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return map(Lines(8, [7]).__getitem__, range(8))

    [finding] = audit(Reader(), loader_of(Stream(), drop_last=True)).findings
    assert finding.code == "not-checked"


def update_in_place(kept, model, scores):
    kept["average"].mul_(0.9).add_(model.head.weight, alpha=0.1)


def update_data(kept, model, scores):
    kept["average"].data = 0.9 * kept["average"].data + 0.1 * model.head.weight.data


def update_many(kept, model, scores):
    torch._foreach_lerp_([kept["average"]], [model.head.weight], 0.1)


def replace_entry(kept, model, scores):
    kept["centre"] = 0.9 * kept["centre"] + 0.1 * scores.mean((0, 1))


def cache_a_view(kept, model, scores):
    padded = torch.ones(500, *scores.shape[1:])
    padded[: len(scores)] += scores
    kept.setdefault("cache", padded[2:, 1])


@pytest.mark.parametrize(
    "keep", [update_in_place, update_data, update_many, replace_entry, cache_a_view]
)
def test_what_a_step_keeps_outside_the_model_has_its_true_value(keep):
    model, loader = Layered("LSTM").eval(), loader_of(Lines(24, PLANTED))

    def kept_after(run):
        kept, numbers = {"average": torch.ones(CLASSES, 8), "centre": torch.ones(CLASSES)}, count()

        def step(batch):
            scores, frames = model(batch["features"], batch["sizes"])
            F.ctc_loss(scores, batch["labels"], frames, batch["label_lengths"])
            if next(numbers) >= 2:  # so that the first steps give no sign of it
                with torch.no_grad():
                    keep(kept, model, scores)

        return run(step), kept

    report, kept = kept_after(lambda step: audit(model, loader, step))
    torch.testing.assert_close(kept, kept_after(lambda step: list(map(step, loader)))[1])
    assert (named(report), report.settings["arithmetic"]) == (EXPECTED, "computed")


def test_results_that_only_the_model_or_a_cycle_holds_are_not_computed():
    model = Reader()

    def step(batch):
        model.last = cycle = [model.front(batch["features"].transpose(1, 2))]
        cycle.append(cycle)
        model(**batch)

    assert audit(model, loader_of(Lines(12)), step).settings["arithmetic"] == "skipped"
    assert not hasattr(model, "last")


def test_a_hook_that_the_step_registers_once_is_not_left_on_the_model():
    model, calls = Reader(), []
    model.hooked, model.counts = set(), defaultdict(int)

    def step(batch):
        if not model.hooked:
            model.hooked.add(model.front.register_forward_hook(lambda *_: calls.append(1)))
        model.counts["steps"] += 1
        model(**batch)

    audit(model, loader_of(Lines(12)), step)
    calls.clear()
    model(**next(iter(loader_of(Lines(12)))))
    assert (calls, model.hooked, model.counts) == ([], set(), {})


def test_check_points_to_audit():
    for arguments in {"dataset": loader_of(Lines(4))}, {"dataset": "x.csv", "model": Reader()}:
        with pytest.raises(ctcaudit.InputError, match=r"ctcaudit\.torch\.audit"):
            ctcaudit.check(**arguments)


def test_the_example(monkeypatch):
    example = runpy.run_path(str(ROOT / "examples" / "train_crnn.py"))
    lines, model = example["random_lines"](64, seed=1), example["Crnn"]()
    lines[50] = example["render"]("narrow", "4477", random.Random(3), squeezed_to=20)
    loader = torch.utils.data.DataLoader(lines, 16, collate_fn=list)

    def step(batch):
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // 4 for line in batch]
        F.ctc_loss(model(batch), targets, frames, [len(line.text) for line in batch])

    found = [(each.index, each.id) for each in audit(model, loader, step).findings]
    assert found == [(50, "narrow")]
    assert really_infinite(loader, step, monkeypatch) == [50]


WAVEFORM = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "conv_dim": (4, 4, 4),
    "conv_kernel": (10, 3, 2),
    "conv_stride": (5, 2, 2),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_length": 2,
    "vocab_size": 8,
    "pad_token_id": 0,
    "layerdrop": 0.0,
}
ENCODER = {key: WAVEFORM[key] for key in list(WAVEFORM)[:4]} | {"num_mel_bins": 8}
FAMILIES = {
    **dict.fromkeys(["wav2vec2", "data2vec-audio", "hubert", "sew", "sew-d"], WAVEFORM),
    **dict.fromkeys(["unispeech", "unispeech-sat", "wav2vec2-conformer"], WAVEFORM),
    "wavlm": WAVEFORM | {"add_adapter": True, "num_adapter_layers": 1},
    "wav2vec2-bert": WAVEFORM | {"feature_projection_input_dim": 8, "add_adapter": True},
    "parakeet_ctc": {
        "vocab_size": 8,
        "pad_token_id": 0,
        "encoder_config": ENCODER | {"subsampling_conv_channels": 4},
    },
    "granite_speech5_ctc": {
        "vocab_size": 8,
        "encoder_config": ENCODER | {"num_mel_bins": 2, "vocab_size": 8, "subsample_layers": [0]},
    },
    "omniasr_ctc": {"vocab_size": 8, "pad_token_id": 0, "audio_config": WAVEFORM},
    "lasr_ctc": {
        "vocab_size": 8,
        "pad_token_id": 0,
        "encoder_config": ENCODER | {"subsampling_conv_channels": 4},
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_hugging_face_families(family, monkeypatch):
    transformers = pytest.importorskip("transformers")
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this version of transformers has no {family}")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family]))
    model = transformers.AutoModelForCTC.from_config(config).train()
    takes_waveform = model.main_input_name == "input_values"
    shapes = [(n * 12,) if takes_waveform else (n, 8) for n in range(16, 112, 8)]
    lengths = [24, 2, 30, 3, 5, 2, 60, 4, 2, 70, 6, 3]
    items = [
        (torch.randn(x), torch.randint(1, 8, (n,))) for x, n in zip(shapes, lengths, strict=True)
    ]
    pad = 0 if "ctc" in family else -100

    def collate(items):
        inputs, labels = zip(*items, strict=True)
        padded, labels = pad_sequence(inputs, True), pad_sequence(labels, True, pad)
        mask = pad_sequence([torch.ones(len(x)).long() for x in inputs], True)
        if family == "omniasr_ctc":
            return {"input_values": padded[:, None], "padding_mask": mask, "labels": labels}
        return {model.main_input_name: padded, "attention_mask": mask, "labels": labels}

    loader = torch.utils.data.DataLoader(items, 6, collate_fn=collate)
    report = audit(model, loader)
    expected = really_infinite(loader, lambda batch: model(**batch), monkeypatch)
    assert named(report) == [("list", n) for n in expected]
    if not expected and transformers.__version__.startswith("4."):
        pytest.skip(f"this version's {family} gives none of these samples an infinite loss")
    assert 0 < len(expected) < len(items)
    assert report.settings["arithmetic"] == "skipped"
