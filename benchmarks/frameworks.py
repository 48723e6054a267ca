"""Time a Keras training step under `ctcaudit.watch()` beside the same step unwatched.

KERAS_BACKEND=jax python benchmarks/frameworks.py [--steps N]

The model has the layer sizes of the captcha example on keras.io. With the back end jax, a step
written with optax's loss is timed too. Times are CPU seconds, of all threads together.
"""

import argparse
import time

import keras
import numpy as np
from keras import layers

import ctcaudit
from ctcaudit.monitor.monitor import paused

random = np.random.default_rng(0)
IMAGES = random.random((16, 200, 50, 1), "float32")
LABELS = random.integers(1, 21, (16, 5), "int32")


def crnn():
    return keras.Sequential(
        [
            keras.Input(IMAGES.shape[1:]),
            *(layers.Conv2D(32, 3, padding="same", activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(64, 3, padding="same", activation="relu"), layers.MaxPooling2D()),
            *(layers.Reshape((50, -1)), layers.Dense(64, activation="relu")),
            layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True)),
            layers.Dense(21),
        ]
    )


def optax_loss(labels, logits):
    import optax

    return optax.ctc_loss(logits, np.zeros(logits.shape[:2]), labels, 1.0 * (labels == 0))


def compiled_step(loss):
    model = crnn()
    model.compile("adam", loss)
    model.train_on_batch(IMAGES, LABELS)
    return lambda: model.train_on_batch(IMAGES, LABELS)


def compare(name, loss, steps):
    """The two steps take turns. Only the one that is compiled with the watch on has a callback."""

    with ctcaudit.watch() as watch:
        with paused():
            plain = compiled_step(loss)
        pair, times = (paused()(plain), compiled_step(loss)), np.zeros((2, steps))
        for step in range(steps):
            for which in step % 2, 1 - step % 2:
                began = time.process_time()
                pair[which]()
                times[which, step] = time.process_time() - began
    assert watch.report().summary["calls"] == steps + 1
    plain, watched = 1000 * np.median(times, axis=1)
    added = np.median(times[1] / times[0]) - 1  # neighbouring steps meet the same machine load
    print(f"{name}: {watched:.2f} ms watched, {plain:.2f} ms unwatched; {added:+.1%} a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    steps, backend = parser.parse_args().steps, keras.backend.backend()
    compare(f"Keras on {backend}", keras.losses.CTC(), steps)
    if backend == "jax":
        import optax  # noqa: F401

        compare("optax", optax_loss, steps)
