"""NVIDIA's own compiler accepts every kernel variant, and keeps its values in registers."""

import itertools
import re

import numpy as np
import pytest

from ctcaudit.ctc.cuda.programs import FLOAT_TYPES, REDUCE_LOSSES, choose_programs
from tests.ctc.cuda.nvrtc import compile_for

HALF, SINGLE = map(np.dtype, "ef")
TEAMS_AT = 2, 100, 1000, 10**6  # a number of classes for each size of team


def variants():
    choices = itertools.product(FLOAT_TYPES, TEAMS_AT, (1, 1024, 10**6), (False, True))
    found = {
        program
        for char, classes, pairs, probs in choices
        for program in choose_programs(np.dtype(char), classes, pairs, probs).variants
    }
    return sorted(found, key=str) + REDUCE_LOSSES


def describe(program):
    return "-".join(str(field) for field in program if field)


def clean_log(program, target):
    cubin, log = compile_for(target, program.source, program.options)
    assert cubin and "warning" not in log, log
    assert f"entry function '{program.name}'" in log
    return log


@pytest.mark.parametrize(
    ("program", "target"),
    [(program, "sm_90") for program in variants()]
    + [(program, "sm_80") for program in variants() if program.real == "float"],
    ids=lambda value: value if isinstance(value, str) else describe(value),
)
def test_no_variant_spills(program, target):
    log = clean_log(program, target)
    in_memory = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
    assert in_memory and set(in_memory) == {"0"}, log


@pytest.mark.parametrize("target", ["sm_75", "sm_120"])
@pytest.mark.parametrize(
    "program", [*choose_programs(HALF, 10**6, 10**6).variants, *REDUCE_LOSSES], ids=describe
)
def test_the_oldest_and_newest_gpus_of_cuda_13(program, target):
    clean_log(program, target)


def test_the_compiler_reports_errors_and_spills():
    cubin, log = compile_for("sm_90", "float x = INFINITY;", ())
    assert not cubin and "INFINITY" in log
    program = choose_programs(SINGLE, 2, 10**6).variants[1]._replace(pairs=12)
    assert re.search(r"[1-9]\d* bytes spill stores", clean_log(program, "sm_90"))
