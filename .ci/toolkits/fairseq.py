"""fairseq's own audio dataset and dictionary.

The release on PyPI does not import on Python 3.11, so set FAIRSEQ_CHECKOUT to a clone of
github.com/facebookresearch/fairseq. Only the modules that are compared are loaded from it.
"""

import importlib
import os
import random
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from toolkits.support import ours, random_texts

from ctcaudit.errors import InputError
from ctcaudit.toolkits import make_rule

INSTALL = [["pyyaml"]]
NOT_YAML = {"vox_1h_aws.yaml"}  # as published


@pytest.fixture(scope="module")
def checkout():
    if not (folder := os.environ.get("FAIRSEQ_CHECKOUT")):
        pytest.skip("FAIRSEQ_CHECKOUT is not set")
    for name in ("fairseq", "fairseq.data"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [f"{folder}/{name.replace('.', '/')}"]
    dataset = importlib.import_module("fairseq.data.fairseq_dataset").FairseqDataset
    sys.modules["fairseq.data"].FairseqDataset = dataset
    wrapper = importlib.import_module("fairseq.data.base_wrapper_dataset").BaseWrapperDataset
    sys.modules["fairseq.data"].BaseWrapperDataset = wrapper
    return Path(folder)


@pytest.mark.parametrize("labels", ["ltr", "bpe"])
def test_ids_lengths_and_dropped_rows(checkout, tmp_path, labels):
    from fairseq.data.add_target_dataset import AddTargetDataset
    from fairseq.data.audio.raw_audio_dataset import FileAudioDataset
    from fairseq.data.dictionary import Dictionary

    rng = random.Random(labels)
    sizes = [rng.randint(2000, 9000) for _ in range(40)]
    texts = random_texts(rng, ["A ", "B ", "| ", "é ", "?  ", "AB\t", "<unk> ", "3 "], 40)
    for number, size in enumerate(sizes):
        soundfile.write(tmp_path / f"{number}.wav", np.ones(size) / 9, 16000)
    clips = "".join(f"{number}.wav\t{size}\n" for number, size in enumerate(sizes))
    (tmp_path / "train.tsv").write_text(f"{tmp_path}\n{clips}")
    (tmp_path / "train.wrd").write_text("unused\n" * 40)
    (tmp_path / f"train.{labels}").write_text("\n".join(texts) + "\n")
    (tmp_path / f"dict.{labels}.txt").write_text("| 3\nB 2\nAB 1\n3 0\nA 0\n")
    recipe = yaml.safe_load(
        (checkout / "examples/wav2vec/config/finetuning/base_10h.yaml").read_text()
    )
    limits = {"min_sample_size": 3000, "max_sample_size": 8000}
    recipe["task"] |= {"labels": labels, **limits}
    recipe["dataset"]["max_tokens"] = 8500
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))

    dataset = FileAudioDataset(tmp_path / "train.tsv", 16000, pad=True, **limits)
    dictionary = Dictionary.load(str(tmp_path / f"dict.{labels}.txt"))
    kept = [number for number in range(40) if number not in dataset.skipped_indices]
    encoded = [texts[number].encode() for number in kept]
    labelled = AddTargetDataset(dataset, encoded, 1, 2, True, label_len_fn=len)
    indices, too_long = labelled.filter_indices_by_size(np.arange(len(kept)), (8500, 8500))
    assert too_long
    theirs = {}
    for index in indices:
        number = kept[index]
        ids = dictionary.encode_line(texts[number], append_eos=False, add_if_not_exist=False)
        size = dataset.collater([dataset[index]])["net_input"]["source"].shape[1]
        theirs[number + 2] = ids.tolist(), make_rule("wav2vec2").frames_of(size)
    rows = ours(tmp_path / "train.tsv", model=tmp_path / "recipe.yaml")
    assert {row.line: (row.ids, row.frames) for row in rows if not row.dropped} == theirs
    assert len(theirs) < len(rows)


def test_published_recipes(checkout):
    accepted, refused = [], []
    for path in sorted(checkout.glob("examples/**/*.yaml")):
        if path.name not in NOT_YAML and re.search(r"_name: ctc$", path.read_text(), re.MULTILINE):
            try:
                accepted.append(make_rule(path).frames_of(16000))
            except InputError as error:
                refused.append(error.message)
    print(f"{len(accepted)} accepted, {len(refused)} refused", *refused, sep="\n")
    assert set(accepted) == {49}
    assert all("_name is" in message for message in refused)
