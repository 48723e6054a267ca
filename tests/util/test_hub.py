import pytest

from ctcaudit.errors import InputError
from ctcaudit.util.hub import download_settings


def test_a_gated_model_is_named_as_that(monkeypatch):
    errors = pytest.importorskip("huggingface_hub.utils")

    def refuse(*_, **__):
        raise errors.GatedRepoError.__new__(errors.GatedRepoError, "403 Client Error.")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(InputError, match="gated") as caught:
        download_settings("owner/model@main")
    assert "huggingface.co/owner/model," in caught.value.hint
