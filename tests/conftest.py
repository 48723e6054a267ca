"""Settings for all tests, and the choice of those that `pytest -m quick` runs."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import SkipTest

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
    "tests/toolkits/test_icefall.py",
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


def pytest_configure(config):
    """Keep the package's doctests out of the quick run, since some of its modules import torch."""
    if config.option.markexpr == "quick" and "ctcaudit" in config.args:
        config.args.remove("ctcaudit")


def pytest_ignore_collect(collection_path, config):
    """In the quick run, do not even import the other files, since their libraries may be absent."""
    if config.option.markexpr != "quick":
        return None
    name = collection_path.relative_to(config.rootpath).as_posix()
    name += "/" if collection_path.is_dir() else ""
    return None if is_quick(name) or any(each.startswith(name) for each in QUICK) else True


def pytest_itemcollected(item):
    if is_quick(item.nodeid):
        item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session", autouse=os.name == "nt")
def on_windows(tmp_path_factory):
    """Give the tests' files the same bytes as elsewhere, and skip tests that need what is lacking.

    This hides nothing in ctcaudit itself, which names the encoding of any text beyond ASCII.
    """

    def write_text(path, text, encoding="utf-8", errors="strict", newline=None):
        return path.write_bytes(text.encode(encoding, errors))

    def read_text(path, encoding="utf-8", errors=None, newline=None):
        with open(path, encoding=encoding, errors=errors, newline=newline) as file:
            return file.read()

    def symlink(*_, **__):
        # pytest links to each tmp_path. It ignores this error there, but would obey pytest.skip.
        raise SkipTest("needs symbolic links")

    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):  # it takes a privilege, and Wine only pretends
        link.symlink_to(__file__)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_text", write_text)
        patch.setattr(Path, "read_text", read_text)
        patch.setattr(os, "mkfifo", lambda *_: pytest.skip("needs named pipes"), raising=False)
        if not link.is_symlink():
            patch.setattr(os, "symlink", symlink)
        yield


def pytest_make_parametrize_id(val, argname):
    """A file's bytes may hold a time, as gzip's do, and all test processes must agree on names."""
    return argname if isinstance(val, bytes) else None
