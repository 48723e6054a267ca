"""Settings for all tests, and the choice of those that `pytest -m quick` runs."""

import os
from fnmatch import fnmatchcase

import pytest

# The quick run takes under a minute. Besides ctcaudit's own dependencies it needs only the extra
# `quick-test`: no torch, g++, Chromium or compiled kernel. These files are in it ...
QUICK = (
    "tests/checks/*",
    "tests/cli/*",
    "tests/commands/check/*",
    "tests/commands/loss/*",
    "tests/ctc/test_counting.py",
    "tests/ctc/test_validation.py",
    "tests/frame_rules/*",
    "tests/labels/*",
    "tests/manifests/*",
    "tests/media/*",
    "tests/monitor/test_journal.py",
    "tests/report/*",
    "tests/sources/*",
    "tests/toolkits/*",
    "tests/util/*",
)
# ... except for these files and tests, which are slow or need more.
NOT_QUICK = (
    "tests/*/test_docs.py",
    "tests/*/test_fuzz.py",
    "tests/checks/test_one_wording.py",
    "tests/cli/test_hints.py",
    "tests/cli/test_integrations.py",
    "tests/cli/test_process.py",
    "tests/commands/check/test_cluster.py",
    "tests/commands/check/test_look_alikes.py",
    "tests/commands/check/test_random_manifests.py",
    "tests/commands/check/test_recorded_frames.py",
    "tests/commands/check/test_scale.py",
    "tests/commands/loss/test_devices.py",
    "tests/commands/loss/test_field_failures.py",
    "tests/commands/loss/test_inputs.py",
    "tests/commands/loss/test_mismatch.py",
    "tests/frame_rules/test_resampling.py",
    "tests/frame_rules/test_stages.py",
    "tests/labels/test_functions.py",
    "tests/labels/test_subwords.py",
    "tests/labels/test_wav2vec2.py",
    "tests/manifests/formats/test_arrow.py",
    "tests/manifests/formats/test_in_memory.py",
    "tests/manifests/parsing/*",
    "tests/manifests/test_hints.py",
    "tests/manifests/test_limits.py",
    "tests/manifests/test_manual.py",
    "tests/report/writers/html/test_from_score_to_clean.py",
    "tests/report/writers/html/test_page.py",
    "tests/report/writers/html/test_review.py",
    "tests/report/writers/test_formats.py",
    "tests/report/writers/test_lattice_picture.py",
    "tests/toolkits/test_huggingface*",
    "tests/toolkits/test_nemo.py",
    "tests/toolkits/test_resolve.py",
    "tests/toolkits/test_token_tables.py",
    "*::test_a_picture_replaces_only_an_earlier_picture",
    "*::test_infeasible_exactly_when_torch_gives_inf",
    "*::test_label_length_limits_of_other_libraries",
    "*::test_nemo_s_parsers",
    "*::test_settings_that_are_harmless_named_or_unused_are_allowed",
)

# With a test process on every core, torch's and NumPy's own threads would only fight each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def is_quick(name):
    """Return whether a file, or a test given as `file::test[case]`, is in the quick run."""
    is_in, is_out = (any(fnmatchcase(name, f"{p}*") for p in each) for each in (QUICK, NOT_QUICK))
    return is_in and not is_out


def pytest_ignore_collect(collection_path, config):
    """In the quick run, do not even import the other files, since their libraries may be absent."""
    if config.option.markexpr == "quick" and collection_path.suffix == ".py":
        return not is_quick(collection_path.relative_to(config.rootpath).as_posix()) or None
    return None


def pytest_itemcollected(item):
    if is_quick(item.nodeid):
        item.add_marker(pytest.mark.quick)


def pytest_make_parametrize_id(val, argname):
    """A file's bytes may hold a time, as gzip's do, and all test processes must agree on names."""
    return argname if isinstance(val, bytes) else None
