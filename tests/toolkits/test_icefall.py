"""Lhotse makes the cuts here, and its own K2SpeechRecognitionDataset gives the expected lengths."""

import random

import numpy as np
import pytest
import soundfile

from tests.support import run_cli

lhotse = pytest.importorskip("lhotse")
pytestmark = pytest.mark.filterwarnings("ignore")


def check(path, *flags, model="zipformer"):
    return run_cli("check", path, "--model", model, *flags, "--all", "--json").json


def findings(report):
    return [(finding["code"], finding["id"]) for finding in report["findings"]]


def make_cut(folder, name, seconds, *supervisions, channels=1):
    noise = np.random.default_rng(0).normal(0, 0.1, (round(seconds * 16000), channels))
    soundfile.write(folder / f"{name}.wav", noise, 16000)
    recording = lhotse.Recording.from_file(folder / f"{name}.wav")
    channel = channels - 1
    spans = [
        lhotse.SupervisionSegment(f"{name}-{number}", name, start, duration, channel, text)
        for number, (start, duration, text) in enumerate(supervisions)
    ]
    return lhotse.MonoCut(name, 0, recording.duration, channel, spans, recording=recording)


def save(folder, *cuts):
    lhotse.CutSet.from_cuts(cuts).to_file(folder / "cuts.jsonl.gz")
    return folder / "cuts.jsonl.gz"


def random_cuts(folder, seed):
    rng, noise = random.Random(seed), make_cut(folder, "noise", 1.3)
    for number in range(16):
        seconds = rng.randint(8000, 20000) / 16000
        starts = [rng.randint(0, 4000) / 16000 for _ in range(rng.choice([1, 1, 2]))]
        spans = [
            (
                start,
                (seconds - start) * rng.choice([1, rng.uniform(0.5, 1)]),
                "ab" * rng.randint(1, 9),
            )
            for start in starts
        ]
        cut = make_cut(folder, f"c{number}", seconds, *spans, channels=rng.choice([1, 2]))
        yield [
            cut,
            cut.perturb_speed(rng.choice([0.9, 1.1])),
            cut.pad(2, direction=rng.choice(["left", "right"])),
            cut.mix(noise, offset_other_by=0.2, snr=10),
            cut.perturb_volume(2).append(cut),
        ][number % 5].with_id(f"cut{number}")


def lhotse_lengths(cuts, strategy):
    """The label's length and the Zipformer's frames, for each supervision."""
    for cut in cuts:
        lhotse.dataset.speech_recognition.validate_for_asr(alone := lhotse.CutSet.from_cuts([cut]))
        counts = strategy.supervision_intervals(alone)["num_frames"].tolist()
        for supervision, count in zip(cut.supervisions, counts, strict=True):
            yield len(supervision.text), ((count - 7) // 2 + 1) // 2


def lengths(report):
    assert {code for code, _ in findings(report)} <= {"too-few-frames", "duplicate-id"}
    return [(sample["label_length"], sample["frames"]) for sample in report["samples"]]


@pytest.mark.parametrize("seed", range(2))
def test_features_on_the_fly(tmp_path, seed):
    cuts = list(random_cuts(tmp_path, seed))
    expected = lhotse_lengths(cuts, lhotse.dataset.OnTheFlyFeatures(lhotse.Fbank()))
    assert lengths(check(save(tmp_path, *cuts))) == list(expected)


@pytest.mark.parametrize("shift", [0.01, 0.02])
def test_stored_features(tmp_path, shift):
    extractor = lhotse.Fbank(lhotse.FbankConfig(frame_shift=shift))
    plain = [cut for cut in random_cuts(tmp_path, 2) if isinstance(cut, lhotse.MonoCut)]
    plain = [cut for cut in plain if not cut.recording.transforms]
    with lhotse.NumpyFilesWriter(tmp_path / "features") as storage:
        cuts = [cut.compute_and_store_features(extractor, storage) for cut in plain]
    cuts += [cut.pad(3, direction="left") for cut in cuts]
    expected = lhotse_lengths(cuts, lhotse.dataset.PrecomputedFeatures())
    assert lengths(check(save(tmp_path, *cuts))) == list(expected)


def test_another_trainer_gets_each_cut_whole(tmp_path):
    cuts = list(random_cuts(tmp_path, 3))
    report = check(save(tmp_path, *cuts), model="window:s=1")
    assert [sample["frames"] for sample in report["samples"]] == [cut.num_samples for cut in cuts]
    assert findings(report) == [("frames-suspect", None)]  # a frame for each sample


def test_a_supervision_that_cannot_fit_is_a_risk_under_another_trainer(tmp_path):
    tight = make_cut(tmp_path, "tight", 3, (0, 2, "ab"), (2, 0.5, "ab" * 20))
    roomy = make_cut(tmp_path, "roomy", 3, (0, 2, "ab" * 20), (2, 0.5, "ab"))
    report = check(save(tmp_path, tight, roomy), model="wav2vec2")
    assert findings(report) == [("may-not-fit", "tight")]
    assert "40" in report["findings"][0]["message"]
    assert "24" in report["findings"][0]["message"]


@pytest.mark.parametrize("models", [["wav2vec2", "zipformer"], ["zipformer", "wav2vec2"], []])
def test_plan_gives_each_trainer_its_own_samples(tmp_path, models):
    path = save(tmp_path, make_cut(tmp_path, "tight", 3, (0, 2, "ab"), (2, 0.5, "ab" * 20)))
    plan = run_cli("plan", path, *(f"--model={name}" for name in models), "--json").json
    found = {entry["name"]: (entry["samples"], entry["lost"]) for entry in plan["candidates"]}
    assert (found["wav2vec2"], found["zipformer"]) == ((1, 0), (2, 1))


def test_cleaning_rejects_a_cut_if_any_supervision_fails(tmp_path):
    tight = make_cut(tmp_path, "tight", 3, (0, 2, "ab"), (2, 0.5, "ab" * 20))
    path = save(tmp_path, tight, make_cut(tmp_path, "single", 1, (0, 1, "ab")))
    clean, rejected = tmp_path / "clean.jsonl", tmp_path / "rejected.jsonl"
    report = check(path, "--write-clean", clean, "--write-rejected", rejected)
    assert [sample["id"] for sample in report["samples"]] == ["tight-0", "tight-1", "single"]
    assert (report["summary"]["split"]["clean"], report["summary"]["split"]["rejected"]) == (1, 2)
    assert [cut.id for cut in lhotse.load_manifest(clean)] == ["single"]
    assert [cut.id for cut in lhotse.load_manifest(rejected)] == ["tight"]


@pytest.mark.parametrize("model", ["zipformer", "wav2vec2"])
def test_perturbed_and_mixed_cuts_have_their_media_checked(tmp_path, model):
    sound, short, gone = (
        make_cut(tmp_path, name, 2, (0, 2, "a")) for name in ("sound", "short", "gone")
    )
    noise = make_cut(tmp_path, "noise", 1)
    path = save(
        tmp_path,
        sound.perturb_speed(0.9),
        short.perturb_speed(1.1).with_id("faster"),
        gone.pad(3).with_id("padded"),
        sound.mix(noise, snr=10).with_id("noisy"),
    )
    make_cut(tmp_path, "short", 1.85)
    for name in ("gone", "noise"):
        (tmp_path / f"{name}.wav").unlink()
    report = check(path, model=model)
    assert sorted(findings(report)) == [
        ("missing-media", "noisy"),
        ("missing-media", "padded"),
        ("truncated-media", "faster"),
    ]
    assert any("noise.wav" in finding["message"] for finding in report["findings"])


def test_what_stops_the_dataset_is_a_bad_row(tmp_path):
    outside = make_cut(tmp_path, "outside", 1, (0.5, 0.6, "a"))
    with pytest.raises(AssertionError):
        lhotse.dataset.speech_recognition.validate_for_asr(lhotse.CutSet.from_cuts([outside]))
    cuts = make_cut(tmp_path, "sound", 1, (0, 1, "a")), outside, make_cut(tmp_path, "bare", 1)
    assert findings(check(save(tmp_path, *cuts))) == [("bad-row", "outside"), ("bad-row", "bare")]


def test_the_recipe_s_filter_forgets_repeats(tmp_path):
    texts = {"fits": "ab" * 10, "many": "ab" * 11, "repeats": "aab" * 7}  # of 23 frames
    cuts = [make_cut(tmp_path, name, 1, (0, 1, text)) for name, text in texts.items()]
    path = save(tmp_path, *cuts, make_cut(tmp_path, "long", 3, (0, 1, "a")))
    report = check(path, "--set", "spare_frames=2", "--set", "max_duration=2")
    assert [(sample["id"], sample["feasible"]) for sample in report["samples"]] == [
        ("fits", True),
        ("repeats", False),
    ]
    assert report["summary"]["skipped"] == 2


def test_shar(tmp_path):
    cuts = [cut for cut in random_cuts(tmp_path, 4) if isinstance(cut, lhotse.MonoCut)]
    cuts = [cut for cut in cuts if not cut.recording.transforms]
    cuts.append(make_cut(tmp_path, "long", 3, (1.2, 0.5, "ab")).truncate(offset=1, duration=1))
    (shar := tmp_path / "shar").mkdir()
    lhotse.CutSet.from_cuts(cuts).to_shar(shar, fields={"recording": "flac"}, shard_size=3)
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    loaded = list(lhotse.CutSet.from_shar(in_dir=shar))
    expected = lhotse_lengths(loaded, lhotse.dataset.OnTheFlyFeatures(lhotse.Fbank()))
    assert lengths(check(shar, "--media", "full")) == list(expected)
    whole = check(shar, model="window:s=1")["samples"]
    assert [sample["frames"] for sample in whole] == [cut.load_audio().shape[1] for cut in loaded]
    (shar / "recording.000001.tar").replace(shar / "recording.000000.tar")
    assert "not the next one" in check(shar)["error"]["message"]
