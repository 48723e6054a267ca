import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ctcaudit import check
from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.toolkits import make_rule


def test_no_option_gives_no_rule():
    assert make_rule() is None


def test_shortcuts():
    assert make_rule(frames=26).constant == 26
    assert make_rule(stride=4).frames(np.array([3, 103])).tolist() == [0, 25]
    assert make_rule(stride=4).for_unit("samples") is None
    assert make_rule(frame_ms=20).frames(np.array([4799, 4800])).tolist() == [14, 15]
    assert make_rule(frame_ms=12.5, sample_rate=22050).frames_of(22050) == 80
    assert "approximate" in make_rule(frame_ms=20).describe()


def test_a_preset_followed_by_stages_keeps_its_settings():
    rule = make_rule("nemo-conformer ceil:s=2")
    assert (rule.frames_of(16000), rule.blank, rule.units) == (13, "last", ("samples",))


def test_options_and_first_stages_settle_the_unit():
    assert make_rule("pool:k=2").units == ("samples", "features", "pixels")
    assert make_rule("stft:s=80").units == ("samples",)
    assert make_rule("resize:h=32 pool:k=2").units == ("pixels",)
    assert make_rule("pool:k=2", height=32).frames_of(100, 64) == 25
    rule = make_rule("div:s=80", sample_rate=8000)
    assert (rule.units, rule.frames_per_second) == (("samples",), 100)


def test_options_that_repeat_a_preset_are_accepted():
    assert make_rule("wav2vec2", sample_rate=16000) == PRESETS["wav2vec2"]
    assert make_rule("kraken", height=120) == PRESETS["kraken"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "wav2vec"}, "Did you mean wav2vec2"),
        ({"model": ""}, "is not a preset"),
        ({"model": "conf/missing.yaml"}, "an existing path"),
        ({"model": "wav2vec2", "frames": 3}, "--model and --frames"),
        ({"model": "wav2vec2", "sample_rate": 8000}, "takes audio at 16000 Hz"),
        ({"model": "wav2vec2", "height": 32}, "does not take images"),
        ({"model": "crnn", "sample_rate": 16000}, "does not take audio"),
        ({"model": "kraken", "height": 64}, "sets the size of its images"),
        ({"model": "pylaia resize:h=64"}, "Use --height"),
        ({"frames": 0}, "--frames is 0"),
        ({"stride": 2.5}, "whole number"),
        ({"frame_ms": float("nan")}, "--frame-ms is nan"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        make_rule(**options)


def test_a_model_folder_wins_over_a_preset_but_a_data_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wav2vec2").mkdir()
    assert make_rule("wav2vec2").frames_of(16000) == 49
    (tmp_path / "wav2vec2/config.json").write_text('{"model_type": "wavlm", "add_adapter": true}')
    assert make_rule("wav2vec2").frames_of(16000) == 7


def test_a_function_is_called_once_for_each_size_with_an_int():
    calls = []

    def frames(size):
        calls.append(size)
        return torch.tensor(size // 4 - 2)

    assert make_rule(frames).frames(np.array([40, 0, 4, 40])).tolist() == [8, 0, 0, 8]
    assert calls == [4, 40] and {type(size) for size in calls} == {int}


def test_a_function_of_width_and_height():
    rule = make_rule(lambda width, height: 32 * width // height // 4)
    assert (rule.units, rule.needs_height) == (("pixels",), True)
    assert rule.frames(np.array([128, 128]), np.array([32, 64])).tolist() == [32, 16]
    assert rule.smallest_input(10, 64) == 80


def test_searching_a_function_that_runs_the_model():
    sizes = []

    def frames(size):
        sizes.append(size)
        return min(len(torch.zeros(size).unfold(0, 400, 160)), 40)  # raises below 400

    assert make_rule(frames).smallest_input(2) == 560
    assert make_rule(frames).smallest_input(41) is None
    assert max(sizes) < 100_000


def test_a_function_by_name_is_found_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "my_lengths.py").write_text("def frames(n):\n    return n // 320\n")
    rule = pickle.loads(pickle.dumps(make_rule("my_lengths:frames ceil:s=2")))
    assert rule.frames(np.array([16000])).tolist() == [25]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda size: size / 3, r"\(10\) returned 3.33"),
        (lambda size: None, "returned None"),
        ("no_such_module:frames", "cannot be imported"),
        ("math:pi", "is not a function"),
    ],
)
def test_bad_functions_are_explained(model, message):
    with pytest.raises(InputError, match=message):
        make_rule(model).frames(np.array([10]))


def raises_under_400(samples):
    if samples < 400:
        raise RuntimeError("kernel size can't be greater than actual input size")
    return samples // 100


@pytest.mark.parametrize("stages", ["", " pad:w=2"])
def test_a_function_that_raises_for_one_size_fails_only_those_samples(stages, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_model", SimpleNamespace(frames=raises_under_400))
    data = {"text": ["ab", "ab", "abcde", "ab"], "num_samples": [800, 399, 400, 399]}
    report = check(data, model="own_model:frames" + stages)
    found = [(finding.index, finding.code) for finding in report.findings]
    assert found == [(1, "step-failed"), (2, "too-few-frames"), (3, "step-failed")]
    assert "own_model:frames(399) raised RuntimeError: kernel" in report.findings[0].message


def test_a_clip_shorter_than_wav2vec2_s_time_mask_may_not_fit(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    data = {"text": ["a", "a"], "num_samples": [3279, 3280]}  # 9 and 10 frames
    found = check(data, model=tmp_path).findings
    assert [(each.code, each.index) for each in found] == [("may-not-fit", 0)]
    assert not check(data, model=tmp_path, set={"mask_time_prob": 0}).findings
