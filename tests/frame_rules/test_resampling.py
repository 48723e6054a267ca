from fractions import Fraction

import numpy as np
import pytest
import soxr

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import at_speed, resample, to_samples, worst_speed
from ctcaudit.toolkits import make_rule


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_resampling_is_at_most_one_sample_under_a_real_resampler(rate):
    sizes = np.random.default_rng(rate).integers(1, 30_000, 25)
    real = [len(soxr.resample(np.zeros(size, np.float32), rate, 16000)) for size in sizes]
    assert set((real - resample(sizes, rate, 16000)).tolist()) <= {0, 1}


def test_each_clip_has_its_own_rate():
    counts = resample(np.array([180697, 8000]), np.array([44100, 8000]), 16000)
    assert counts.tolist() == [65559, 16000]


def test_speed_is_exact_where_floats_are_not():
    assert int(3300 / 1.1) == 2999
    assert at_speed(np.array([3300, 3299]), worst_speed([0.9, 1.1])).tolist() == [3000, 2999]


def test_the_worst_speed_is_the_fastest():
    assert worst_speed("1.15, 0.85") == Fraction(23, 20)
    assert worst_speed("0.9") == Fraction(9, 10)


@pytest.mark.parametrize("speeds", ["", "0", "-1", "fast", "nan", "inf", "1e9", "0.9;1.1", []])
def test_bad_speeds(speeds):
    with pytest.raises(InputError, match="--speed"):
        worst_speed(speeds)


def test_seconds_round_to_the_nearest_sample():
    assert int(1.001 * 16000) == 16015
    assert to_samples(np.array([1.001]), 16000).tolist() == [16016]


def test_absurd_lengths_do_not_wrap_around():
    samples = resample(to_samples(np.array([1e300]), 8000), 8000, 16000)
    assert make_rule("wav2vec2").frames(at_speed(samples, Fraction(9, 10)))[0] > 10**9
