import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ctcaudit
from tests.support import SAMPLE_DATA, run_cli

ROWS = {"id": ["a", "b"], "text": ["hello", "hello"], "frames": [6, 5]}


def test_importing_loads_no_dependency():
    code = "import sys, ctcaudit; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "numba", "typer", "torch"} & set(modules)


def test_every_public_name_exists_and_errors_are_one_family():
    public = {name: getattr(ctcaudit, name) for name in ctcaudit.__all__}
    errors = [value for name, value in public.items() if name.endswith("Error")]
    assert len(errors) == 4
    for error in errors:
        copy = pickle.loads(pickle.dumps(error("cause", "remedy")))
        assert isinstance(copy, ctcaudit.CtcAuditError)
        assert (copy.message, copy.hint) == ("cause", "remedy")


def test_check_gives_the_commands_report():
    path = SAMPLE_DATA / "manifest.csv"
    report = ctcaudit.check(path, model="wav2vec2", speed=[0.9, 1.1], all=True)
    flags = "--model", "wav2vec2", "--speed", "0.9,1.1", "--all", "--json"
    assert report.to_dict() == run_cli("check", path, *flags).json
    assert not report.ok


@pytest.mark.parametrize("table", [pa.table, pd.DataFrame, pl.DataFrame])
def test_check_takes_tables(table):
    report = ctcaudit.check(table(ROWS))
    assert [(each.id, each.code) for each in report.findings] == [("b", "too-few-frames")]
    assert report.to_arrow()["feasible"].to_pylist() == [True, False]
    assert "needs 6 frames" in report._repr_html_()


def test_check_takes_a_hugging_face_dataset_in_its_current_order():
    datasets = pytest.importorskip("datasets")
    report = ctcaudit.check(datasets.Dataset.from_dict(ROWS).select([1, 0]))
    assert [(each.index, each.id) for each in report.findings] == [(0, "b")]


def test_a_function_is_a_model():
    table = pa.table({"text": ["hello", "hello"], "num_samples": [600, 599]})
    report = ctcaudit.check(table, model=lambda samples: samples // 100)
    assert report.to_arrow()["frames"].to_pylist() == [6, 5]


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(ctcaudit.InputError, match="Did you mean 'tokenizer'"):
        ctcaudit.check(pa.table(ROWS), tokeniser="words")


def test_check_has_the_gates(tmp_path):
    table, known = pa.table(ROWS), tmp_path / "known.json"
    assert not ctcaudit.check(table).passed
    for gates in {"max_errors": 1}, {"max_errors": "50%"}, {"fail_on": "never"}:
        report = ctcaudit.check(table, **gates)
        assert (report.ok, report.passed) == (False, True)
    assert ctcaudit.check(table, ignore=["too-few-frames"]).summary["suppressed"] == 1
    assert ctcaudit.check(table, select="empty-label", fail_on="warning").passed
    assert ctcaudit.check(table, write_baseline=known).passed
    assert ctcaudit.check(table, baseline=known).findings == []


def test_every_keyword_is_a_flag_and_has_a_type():
    parameters = dict(inspect.signature(ctcaudit.check).parameters)
    del parameters["dataset"]
    assert parameters["margin"].annotation == int | None
    shown = run_cli("check", "--help").stdout
    assert [name for name in parameters if f"--{name.replace('_', '-')} " not in shown] == []


def valid_calls():
    scores = np.zeros((5, 2, 4), np.float32)
    arrays = {"logits": scores, "labels": [[1], [2]]}
    return [
        (ctcaudit.check, {"dataset": pa.table(ROWS)}),
        (ctcaudit.ctc_loss, arrays),
        (ctcaudit.ctc_loss_and_grad, arrays),
        (ctcaudit.min_frames, {"label": "a"}),
    ]


@pytest.mark.parametrize("wrong", [object(), 2.5, [object()], {"a": object()}, b"\xff", 1j])
def test_an_argument_of_the_wrong_type_gets_our_own_error(wrong):
    bare = []
    for function, arguments in valid_calls():
        for name in inspect.signature(function).parameters:
            try:
                function(**arguments | {name: wrong})
            except ctcaudit.CtcAuditError:
                pass
            except Exception as error:
                bare.append((function.__name__, name, repr(error)))
    assert bare == []
    with pytest.raises(ctcaudit.InputError, match="--margin cannot be"):
        ctcaudit.check(pa.table(ROWS), margin=wrong)
