import os

import pytest

from ctcaudit.errors import InputError
from ctcaudit.util.outputs import atomic_path, check_destinations


@pytest.mark.parametrize("link", ["symlink", "link"])
def test_an_input_is_recognised_under_another_name(link, tmp_path):
    (tmp_path / "in").write_text("data")
    getattr(os, link)(tmp_path / "in", tmp_path / "out")
    with pytest.raises(InputError, match="is an input"):
        check_destinations([tmp_path / "out"], [tmp_path / "in"])


@pytest.mark.parametrize(
    ("names", "cause"),
    [(["a", "a"], "two outputs"), (["."], "is a folder"), (["x/a"], "no folder")],
)
def test_destinations_that_cannot_work_are_refused(names, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        check_destinations([tmp_path / name for name in names], [])


def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
        assert real.read_text() == "old"
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)


def test_an_interrupted_write_leaves_only_the_earlier_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
@pytest.mark.parametrize(("source", "copy"), [(0o600, 0o600), (0o440, 0o660), (0o644, 0o664)])
def test_a_copy_is_never_more_readable_than_its_source(source, copy, tmp_path):
    for name, mode in ("in", source), ("out", 0o664):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    with atomic_path(tmp_path / "out", sources=[tmp_path / "in"]) as scratch:
        assert not scratch.stat().st_mode & 0o044 & ~source
    assert (tmp_path / "out").stat().st_mode & 0o777 == copy
