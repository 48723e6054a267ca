"""A step that normalizes whole columns gives what it gives for each text alone."""

import random

import pyarrow as pa
import pytest

from ctcaudit.labels.normalize import normalize
from ctcaudit.toolkits.nemo.text import Normalizer, frames_for_numbers, most_for_numbers


@pytest.mark.parametrize("parser", ["en", "ru"])
@pytest.mark.parametrize("labels", [" abc'", " abc.,+-"])
def test_nemo_s_parsers(parser, labels):
    chance = random.Random(0)
    parts = [*"aBz   ..,'-_\t\n\x1c\x00!?", "Dr", "mrs", "ST"] * 5 + [*"+&%$7é½", "25th"]
    texts = ["".join(chance.choices(parts, k=chance.randrange(9))) for _ in range(4000)]
    step, column = Normalizer(parser, tuple(labels)), pa.array(["cut off ", *texts]).slice(1)
    assert 500 < step.normalize_simple_rows(column)[1].sum() < 2000
    assert normalize(column, (step,))[0].to_pylist() == list(map(step, texts))
    assert frames_for_numbers(column).tolist() == list(map(most_for_numbers, texts))
    for edge in [], [""], [" ", " "]:
        assert normalize(pa.array(edge, pa.string()), (step,))[0].to_pylist() == [""] * len(edge)
