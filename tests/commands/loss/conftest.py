import numpy as np
import pytest

from tests.support import run_cli


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture
def loss(tmp_path):
    """Save a batch and run `ctcaudit loss --json` on it.

    Scores are an array or a file name. Labels are an array, a list of id lists, or a file's text.
    """

    def run(scores, labels, *flags, as_json=True):
        if isinstance(scores, np.ndarray):
            np.save(tmp_path / "scores.npy", scores)
            scores = "scores.npy"
        if isinstance(labels, np.ndarray):
            np.save(tmp_path / "labels.npy", labels)
        else:
            if isinstance(labels, list):
                labels = "".join(" ".join(map(str, label)) + "\n" for label in labels)
            data = labels if isinstance(labels, bytes) else labels.encode()
            (tmp_path / "labels.txt").write_bytes(data)
        name = "labels.npy" if isinstance(labels, np.ndarray) else "labels.txt"
        return run_cli("loss", scores, name, *flags, *["--json"] * as_json, cwd=tmp_path)

    return run
