import pickle
import subprocess
import sys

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
