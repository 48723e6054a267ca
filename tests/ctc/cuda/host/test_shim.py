"""Running on the host is worth something only if it catches bugs, so plant some."""

import numpy as np
import pytest

from ctcaudit.ctc.cuda import programs
from tests.ctc.cuda.cases import assert_matches_torch, tight_batch, with_gradient
from tests.ctc.cuda.host.host_backend import cupy_with_bug, host_backend
from tests.ctc.cuda.host.host_device import KernelFault, build_kernel

BARRIER = "__syncthreads();  // the next warp"


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"),
    [
        ("walk_lattice", BARRIER, "//"),
        ("walk_lattice", "round & 1", "0 & 0"),
        ("walk_lattice", "__syncthreads();  // another thread may fill", "//"),
        ("write_gradient", "if (in_span && !(in_sample && finite))", "if (false)"),
    ],
    ids=["missing barrier", "one buffer for two", "late clearing", "unwritten padding"],
)
def test_a_wrong_result_shows_in_one_order_of_warps_at_least(rng, kernel, right, wrong):
    cupy, batch = cupy_with_bug(kernel, right, wrong), tight_batch(rng, [70])
    results = []
    for cupy.reverse in (False, True):
        results.append(with_gradient(host_backend(cupy), batch))
    with pytest.raises(AssertionError):
        for result in results:
            assert_matches_torch(result, batch)


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "report"),
    [
        ("walk_lattice", "other < sample.length", "other <= sample.length", "heap-buffer-overflow"),
        ("walk_lattice", "[2][THREADS / WARP]", "[2][1]", "out of bounds"),
        ("walk_lattice", BARRIER, "if (threadIdx.x < 40) " + BARRIER, "threads diverged"),
        ("walk_lattice", "int(FLOOR))}", "-0x7fffffff)}", "integer overflow"),
        ("read_rows", "read_rows(const Job job)", "read_rows(Job job, int)", "invalid conversion"),
    ],
    ids=["one label too many", "shared overrun", "divergence", "overflow", "extra parameter"],
)
def test_a_fault_is_reported(rng, kernel, right, wrong, report):
    batch = tight_batch(rng, [70])
    batch.scores[0, :, 39] = 1e30
    with pytest.raises(KernelFault, match=report):
        with_gradient(host_backend(cupy_with_bug(kernel, right, wrong)), batch)


@pytest.mark.parametrize(
    "change",
    [
        {"count": np.int64},
        {"count": np.float32},
        {"scores": np.int64},
        {"extra": np.int32},
    ],
    ids=str,
)
def test_an_argument_of_the_wrong_type_is_refused(change):
    fields = {name: programs.JOB[name] for name in programs.JOB.names} | change
    job, program = np.dtype(list(fields.items()), align=True), programs.REDUCE_LOSSES[0]
    with pytest.raises(KernelFault, match=r"Job differs in NumPy|decomposes into"):
        build_kernel(program.source, program.options, program.name, {"Job": job})
