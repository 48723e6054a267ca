import random

import numpy as np
import pytest
import torch

from ctcaudit.errors import InputError
from ctcaudit.toolkits import make_rule


def real_length(layer, size):
    try:
        return layer(torch.zeros(1, 1, size)).shape[-1]
    except RuntimeError:  # the input is too short for the layer
        return 0


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_and_pools_match_torch(seed):
    pick = random.Random(seed).randint
    k, s, d = pick(1, 7), pick(1, 5), pick(1, 3)
    p, ceil = pick(0, k // 2), pick(0, 1)
    layers = {
        f"conv:k={k},s={s},p={p},d={d}": torch.nn.Conv1d(1, 1, k, s, p, d),
        f"pool:k={k},s={s},p={p},d={d},ceil={ceil}": torch.nn.MaxPool1d(
            k, s, p, d, ceil_mode=bool(ceil)
        ),
        f"pool:k={k}": torch.nn.MaxPool1d(k),
    }
    for stage, layer in layers.items():
        expected = [real_length(layer, size) for size in range(1, 40)]
        assert make_rule(stage).frames(np.arange(1, 40)).tolist() == expected, stage


@pytest.mark.parametrize("seed", range(20))
def test_chains_of_convolutions_match_torch(seed):
    chance = random.Random(seed)
    shapes = [
        (chance.randint(1, 5), chance.randint(1, 3), chance.choice([0, 0, 0, 1])) for _ in range(4)
    ]
    rule = make_rule(" ".join(f"conv:k={k},s={s}" + ",p=1" * p for k, s, p in shapes))
    network = torch.nn.Sequential(*(torch.nn.Conv1d(1, 1, *shape) for shape in shapes))
    expected = [real_length(network, size) for size in range(1, 200)]
    assert rule.frames(np.arange(1, 200)).tolist() == expected
    assert [rule.frames_of(size) for size in range(1, 200)] == expected


@pytest.mark.parametrize("size", [400, 559, 560, 16000, 16159])
def test_feature_stages_match_torch(size):
    audio = torch.zeros(size)
    centred = torch.stft(audio, 512, 160, window=torch.ones(512), return_complex=True)
    assert make_rule("stft:s=160").frames_of(size) == centred.shape[1]
    assert make_rule("window:k=400,s=160").frames_of(size) == len(audio.unfold(0, 400, 160))


@pytest.mark.parametrize(
    ("stages", "frames"),
    [
        ("stack:k=3", 33),
        ("stack:k=7,s=6", 16),
        ("div:s=8", 12),
        ("ceil:s=8", 13),
        ("add:n=-200 add:n=5", 0),
        ("resize:h=32", 66),
        ("resize:h=32,ceil=1", 67),
        ("cap:w=64", 64),
        ("pad:w=128", 128),
        ("fixed:w=7", 7),
        ("div: s = 2 , times = 2", 25),
    ],
)
def test_stages_on_an_input_of_100_by_48(stages, frames):
    assert make_rule(stages).frames(np.array([100]), np.array([48])).tolist() == [frames]


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ("conv:s=2", "needs k"),
        ("conv", "needs k"),
        ("conv:k", "k must be a whole number"),
        ("conv:k=3,s=0", "s must be a whole number from 1"),
        ("conv:k=2.5", "k must be a whole number"),
        ("conv:k=3,k=4", "unexpected 'k=4'"),
        ("conv:k=3,stride=2", "unexpected 'stride=2'"),
        ("conv:k=3,times=1000", "times must be"),
        ("cnov:k=3", "Did you mean conv"),
        ("pool:k=2 resize:h=32", "resize must be the first"),
        ("pool:k=2 wav2vec2", "'wav2vec2' is not a stage"),
    ],
)
def test_bad_stages_are_explained(stages, message):
    with pytest.raises(InputError, match=message):
        make_rule(stages)
