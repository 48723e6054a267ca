import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.monitor.frameworks.support import BROKEN, HEALTHY, TOO_FEW, X, codes, fit, found, watched

LOGITS = np.random.default_rng(1).normal(size=(8, 4, 6)).astype("float32")
FRAMES = np.full(8, 4, "int32")


def batch_cost(labels, logits):
    """The loss of keras.io's captcha and handwriting examples: every id counts as a label."""
    shape = tf.shape(logits)
    places = tf.where(tf.ones_like(labels, tf.bool))
    ids = tf.reshape(tf.cast(labels, tf.int32), [-1])
    sparse = tf.SparseTensor(places, ids, tf.shape(labels, tf.int64))
    return tf.compat.v1.nn.ctc_loss(sparse, logits, tf.fill(shape[:1], shape[1]), time_major=False)


class CtcLayer(keras.layers.Layer):
    def call(self, labels, logits):
        self.add_loss(tf.reduce_mean(batch_cost(labels, logits)))
        return logits


def model_with_a_loss_layer():
    images, labels = keras.Input((None, 3)), keras.Input((None,))
    model = keras.Model([images, labels], CtcLayer()(labels, keras.layers.Dense(6)(images)))
    model.compile("sgd")
    return model


def test_keras_is_unchanged_and_each_step_counts_once():
    weights, report = watched(lambda: fit(BROKEN), rank=True)
    assert weights == fit(BROKEN)
    assert (found(report)[0], report.summary["calls"], report.summary["hidden"]) == (TOO_FEW, 4, 2)
    assert set(report.to_arrow()["split"].drop_null().to_pylist()) == {"training"}


def test_xla_runs_and_is_no_pass_even_after_a_plain_trace():
    @tf.function
    def loss(logits):
        lengths = (HEALTHY > 0).sum(axis=1)
        return tf.nn.ctc_loss(HEALTHY, logits, lengths, FRAMES, logits_time_major=False)

    @tf.function(jit_compile=True)
    def step(logits):
        return loss(logits)

    (plain, compiled), report = watched(lambda: (loss(LOGITS), step(LOGITS)))
    assert np.allclose(plain, compiled)
    assert (codes(report), report.summary["calls"]) == ({"not-checked"}, 1)
    assert "jit_compile=False" in report.findings[0].hint


def test_a_loss_layer_ignores_trailing_padding_and_is_not_run_to_predict(tmp_path):
    padded = np.where(HEALTHY == 0, 99, HEALTHY)

    def job():
        model = model_with_a_loss_layer()
        model.fit([X, padded], verbose=0)
        model.predict([X, np.ones_like(padded)], verbose=0)
        module = tf.Module()
        module.loss = tf.function(batch_cost)
        module.loss(padded, LOGITS)
        tf.saved_model.save(module, str(tmp_path))

    report = watched(job)[1]
    assert (found(report), report.summary["calls"]) == ([], 2)
    assert b"PyFunc" not in (tmp_path / "saved_model.pb").read_bytes()


@pytest.mark.parametrize(
    ("label", "frames", "expected", "raises"),
    [
        ([1, 2, 3], 3, set(), False),
        ([1, 5, 99], 3, set(), False),
        ([1, 1, 2], 3, {"too-few-frames"}, False),
        ([1, 2, 3], 2, {"too-few-frames"}, True),
        ([1, 99, 99], 2, {"label-out-of-range"}, True),
        ([1, 5, 3], 4, {"blank-in-label"}, True),
        ([1, -1, -1], 4, {"label-out-of-range"}, True),
    ],
)
def test_the_verdict_on_sparse_labels_is_tensorflow_s(label, frames, expected, raises):
    def job():
        try:
            return float(batch_cost(np.array([label]), LOGITS[:1, :frames])[0])
        except tf.errors.InvalidArgumentError:
            return None

    value, report = watched(job)
    assert (value is None) == raises
    assert (value is not None and np.isfinite(value)) == (not expected)
    assert report.ok == (not expected) and expected <= codes(report)


def test_sparse_labels_keep_their_ids_and_count_once_in_a_graph():
    @tf.function
    def loss(labels):
        time_major = LOGITS.swapaxes(0, 1)
        return tf.nn.ctc_loss(tf.sparse.from_dense(labels), time_major, None, FRAMES, blank_index=0)

    report = watched(lambda: loss(tf.constant(BROKEN)))[1]
    assert (found(report), report.summary["calls"]) == ([TOO_FEW], 1)


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        (np.where(HEALTHY == 0, 99, HEALTHY), "label-out-of-range"),
        (HEALTHY[:, ::-1], "blank-in-label"),
    ],
)
def test_keras_s_loss_takes_only_0_for_padding_and_for_the_blank(labels, code):
    assert code in codes(watched(lambda: keras.losses.CTC()(labels, LOGITS))[1])


def test_zeros_that_pad_labels_of_the_full_width_are_suspected():
    labels, logits = np.tile(np.pad(HEALTHY, ((0, 0), (0, 2))), (8, 1)), np.tile(LOGITS, (8, 3, 1))
    assert codes(watched(lambda: batch_cost(labels, logits))[1]) == {"padding-suspect"}
