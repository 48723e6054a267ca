"""SpeechBrain's own manifest readers, audio loader, padding and CTC loss."""

import json
import random

import numpy as np
import pytest
import soundfile
import torch
from toolkits.support import ours, torchaudio_without_its_library

import ctcaudit
from ctcaudit.toolkits import make_rule

INSTALL = [
    ["--no-deps", "speechbrain==1.1.2", "torchaudio==2.11.1"],
    ["hyperpyyaml", "joblib", "scipy", "requests"],
]


@pytest.mark.parametrize("layout", ["csv", "json"])
def test_segments(tmp_path, layout):
    torchaudio_without_its_library()
    from speechbrain.dataio.dataio import load_data_csv, load_data_json, read_audio

    rng = random.Random(0)
    soundfile.write(tmp_path / "a.wav", np.ones(40000) / 9, 16000)
    spans = [sorted(rng.sample(range(40000), 2)) for _ in range(30)] + [[5000, 5000], [0, 0]]
    path = tmp_path / f"m.{layout}"
    if layout == "csv":
        rows = (
            f"u{n}, {((stop - start) or 40000 - start) / 16000}, $data_root/a.wav, "
            f"{start}, {stop}, A B\n"
            for n, (start, stop) in enumerate(spans)
        )
        path.write_text("ID,duration,wav,start,stop,wrd\n" + "".join(rows))
        data = load_data_csv(path, {"data_root": tmp_path})
        for row in data.values():
            row["wav"] = {"file": row["wav"], "start": int(row["start"]), "stop": int(row["stop"])}
    else:
        clips = (
            {"file": "{data_root}/a.wav", "start": start, "stop": stop} for start, stop in spans
        )
        path.write_text(
            json.dumps({f"u{n}": {"wav": wav, "wrd": "A B"} for n, wav in enumerate(clips)})
        )
        data = load_data_json(path, {"data_root": tmp_path})
    theirs = {
        key: (list(map(ord, row["wrd"])), len(read_audio(row["wav"]))) for key, row in data.items()
    }
    rows = ours(path, model="window:s=1", root=tmp_path)
    assert {row.id: (row.ids, row.frames) for row in rows} == theirs


@pytest.mark.parametrize("model", ["wav2vec2", "stft:s=160 ceil:s=2,times=2"])
def test_rounding_in_a_batch(tmp_path, monkeypatch, model):
    """A label that fills its frames is in doubt exactly if some longer clip takes a frame away."""
    torchaudio_without_its_library()
    from speechbrain.nnet.losses import ctc_loss
    from speechbrain.utils.data_utils import batch_pad_right

    given = []
    monkeypatch.setattr(
        torch.nn.functional, "ctc_loss", lambda *call, **_: given.append(call[2][0])
    )
    rule, sizes = (
        make_rule(model).for_unit("samples"),
        random.Random(1).sample(range(4000, 20000), 16),
    )
    rows = (f"u{n},{n / 16000},s,{('ab' * 99)[: rule.frames_of(n)]}\n" for n in sizes)
    (tmp_path / "m.csv").write_text("ID,duration,spk_id,wrd\n" + "".join(rows))
    report = ctcaudit.check(tmp_path / "m.csv", model=model)
    doubted = {finding.id for finding in report.findings if finding.code == "may-not-fit"}
    losing = set()
    for size in sizes:
        others = np.concatenate([np.arange(size, size + 1300), np.arange(960000, 961300)])
        for longest in others[np.flatnonzero(np.diff(rule.frames(others)))].tolist():
            _, lengths = batch_pad_right([torch.zeros(size), torch.zeros(longest)])
            scores = torch.zeros(2, rule.frames_of(longest), 2)
            ctc_loss(scores, torch.ones(2, 1), lengths, torch.ones(2), 0)
            if given.pop() < rule.frames_of(size):
                losing.add(f"u{size}")
    assert doubted == losing
    assert 0 < len(losing) < len(sizes)
