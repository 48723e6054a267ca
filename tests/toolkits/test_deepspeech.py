from ctcaudit import check
from tests.toolkits.support import abc, fits


def test_unknown_characters_are_deleted():
    report = check({"text": ["a?_a"], "duration": [1.0]}, model="deepspeech2", vocab=["_", "a"])
    assert fits(report) == [(3, 51)]


def test_only_an_odd_number_of_feature_frames_can_lose_a_frame():
    """In the toolkit, 251 feature frames beside 1,000 give 125 frames, and 126 alone."""
    data = {"text": [abc(126), abc(126), abc(125)], "num_samples": [40000, 40160, 40000]}
    report = check(data, model="deepspeech2")
    assert [(finding.index, finding.code) for finding in report.findings] == [(0, "may-not-fit")]


def test_clips_are_not_resampled():
    data = {"text": ["a", "a"], "num_samples": [8000, 48000], "sample_rate": [8000, 48000]}
    assert fits(check(data, model="deepspeech2")) == [(1, 8000 // 320 + 1), (1, 48000 // 320 + 1)]
