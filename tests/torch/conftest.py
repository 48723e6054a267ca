import pytest

import ctcaudit.torch


@pytest.fixture(autouse=True)
def fresh_counts():
    ctcaudit.torch.reset_counts()
