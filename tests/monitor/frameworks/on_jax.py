import jax
import numpy as np
import optax
import pytest

from ctcaudit.monitor.adapters import jax as adapter
from tests.monitor.frameworks.support import BROKEN, HEALTHY, TOO_FEW, X, codes, fit, found, watched

WEIGHTS = np.random.default_rng(1).normal(size=(3, 6)).astype("float32")
NO_PADDING = np.zeros((8, 4), "float32")


def loss(weights, labels, paddings=NO_PADDING):
    return optax.ctc_loss(X @ weights, paddings, labels, 1.0 * (labels == 0)).mean()


evaluate = jax.jit(loss)
gradient = jax.jit(jax.grad(evaluate))


def test_a_step_that_was_compiled_before_the_watch_is_seen_and_unchanged():
    expected = gradient(WEIGHTS, BROKEN)
    result, report = watched(lambda: gradient(WEIGHTS, BROKEN))
    assert np.array_equal(result, expected)
    assert (found(report), report.summary["calls"], report.summary["hidden"]) == ([TOO_FEW], 1, 1)
    assert report.findings[0].file.endswith("on_jax.py")


def test_keras_with_validation_is_unchanged_and_ranked_in_two_sets():
    def job():
        return fit(BROKEN, True, validation_data=(X[:4], HEALTHY[:4]))

    weights, report = watched(job, rank=True)
    assert weights == fit(BROKEN, True)
    assert (found(report)[0], report.summary["calls"]) == (TOO_FEW, 6)
    ranked = [(row["split"], row["rank"]) for row in report.to_arrow().to_pylist() if row["rank"]]
    assert sorted(ranked) == [
        *(("training", rank) for rank in range(1, 8)),
        *(("validation", rank) for rank in range(1, 5)),
    ]


@pytest.mark.parametrize("padded", [0, 1, 3])
def test_a_padded_frame_counts_for_nothing_wherever_it_is(padded):
    paddings = NO_PADDING.copy()
    paddings[:, padded] = 1
    assert found(watched(lambda: evaluate(WEIGHTS, HEALTHY, paddings))[1]) == []
    paddings[2, 2] = 1
    report = watched(lambda: evaluate(WEIGHTS, HEALTHY, paddings))[1]
    assert found(report) == [("too-few-frames", [2, 3, 4])]


def test_nan_weights_are_found():
    assert codes(watched(lambda: evaluate(WEIGHTS * np.nan, HEALTHY))[1]) == {"nan-scores"}


def test_a_loss_can_be_exported_while_it_is_watched():
    export = jax.export.export(jax.jit(lambda weights: loss(weights, HEALTHY)))
    assert watched(lambda: export(WEIGHTS).mlir_module())[0]


@pytest.mark.parametrize("name", ["traced_site", "_observe"])
def test_a_fault_of_ours_is_a_finding_and_stops_nothing(monkeypatch, name):
    monkeypatch.setattr(adapter, name, lambda *_, **__: 1 / 0)
    value, report = watched(lambda: float(evaluate(WEIGHTS, HEALTHY)))
    assert (np.isfinite(value), codes(report)) == (True, {"not-checked"})
