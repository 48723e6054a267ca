"""A dataset of 8 samples with 4 frames each, and a Keras model for it."""

import warnings

import keras
import numpy as np

import ctcaudit

X = np.random.default_rng(0).normal(size=(8, 4, 3)).astype("float32")
HEALTHY = np.array(
    [[1, 2, 0], [3, 0, 0], [2, 3, 4], [4, 1, 0], [2, 0, 0], [1, 2, 1], [3, 2, 0], [1, 4, 3]],
    "int32",
)
BROKEN = np.where(np.arange(8)[:, None] == 5, 1, HEALTHY)  # 1 1 1 needs 5 frames
TOO_FEW = "too-few-frames", [1, 1, 1]


def watched(job, **options):
    """Return what `job` returns under a watch, and the report."""
    with warnings.catch_warnings(), ctcaudit.watch(**options) as watch:
        warnings.simplefilter("ignore")
        result = job()
    return result, watch.report()


def found(report):
    return [(each.code, each.details.get("label")) for each in report.findings]


def codes(report):
    return {each.code for each in report.findings}


def fit(labels, jit_compile=False, **options):
    """Train with `keras.losses.CTC` for two epochs of two steps, and return the weights."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.Dense(6)])
    model.compile("sgd", keras.losses.CTC(), jit_compile=jit_compile)
    model.fit(X, labels, batch_size=4, epochs=2, verbose=0, **options)
    return model.get_weights()[0].tolist()
