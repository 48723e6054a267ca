"""kraken's Arrow files, the JSON of docTR and MMOCR, and images named by their label."""

import json
import random

import pyarrow as pa
import pytest
from PIL import Image

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.manifests.parsing import input_file
from tests.manifests.support import kraken_file, open_one, read, rows_of, write


@pytest.fixture
def image(tmp_path):
    Image.new("L", (100, 60)).save(tmp_path / ".line.png")
    return (tmp_path / ".line.png").read_bytes()


def test_a_cleaned_kraken_file_describes_its_own_lines(tmp_path, image):
    path = kraken_file(tmp_path / "d.arrow", ["ab", "x" * 40, "bc", "c"], image)
    clean, rejected = tmp_path / "clean.arrow", tmp_path / "rejected.arrow"
    ctcaudit.check(path, model="kraken", write_clean=clean, write_rejected=rejected)
    assert (read(clean, "text"), read(rejected, "text")) == (["ab", "bc", "c"], ["x" * 40])
    assert read(clean, "media") == [image] * 3
    description = json.loads(pa.ipc.open_file(clean).schema.metadata[b"lines"])
    assert description["alphabet"] == {"a": 1, "b": 2, "c": 2}
    assert description["counts"] == {"all": 3, "train": 2, "validation": 1, "test": 0}
    assert description["type"] == "kraken_recognition_baseline"


def test_a_kraken_file_with_a_broken_image_or_cut_short(tmp_path):
    path = kraken_file(tmp_path / "d.arrow", ["ab"], b"no image")
    assert ctcaudit.check(path, model="kraken").summary["by_code"] == {"unreadable-media": 1}
    write(path, path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot be read as an Arrow file"):
        open_one(path)


@pytest.mark.parametrize("seed", range(20))
def test_mmocr_is_read_and_cleaned_as_json_reads_it(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices('a]}"\\,é', k=rng.randint(1, 6))) for _ in range(9)] + ["a"]
    entries = [
        {"instances": [{"text": text}], "img_path": f"{n}.png"} for n, text in enumerate(texts)
    ]
    members = [("metainfo", {"data_list": ["]"]}), ("data_list", entries)]
    document = dict(rng.sample(members, 2))
    path = write(tmp_path / "m.json", json.dumps(document, indent=rng.choice([None, 1])))
    manifest = open_one(path)
    with monkeypatch.context() as patch:
        patch.setattr(input_file, "CHUNK_BYTES", rng.choice([1, 7, 100]))
        assert [row["text"] for row in rows_of(manifest)] == texts
    report = ctcaudit.check(path, frames=3, media="skip", write_clean=tmp_path / "clean.json")
    fits = report.to_arrow()["feasible"].to_pylist()
    kept = [entry for entry, fit in zip(entries, fits, strict=True) if fit]
    assert json.loads((tmp_path / "clean.json").read_text()) == document | {"data_list": kept}


def test_mmocr_entries_with_other_than_one_text(tmp_path):
    one = {"img_path": "a.png", "instances": [{"text": "a"}]}
    entries = [one, one | {"instances": []}, one | {"instances": [{}]}, 7]
    path = write(tmp_path / "m.json", json.dumps({"data_list": entries}))
    assert ["problem" in row for row in rows_of(open_one(path))] == [False, True, True, True]
    entries = [one | {"instances": [{"text": "a", "polygon": [1, 2]}]}]
    with pytest.raises(InputError, match="text detection"):
        open_one(write(path, json.dumps({"data_list": entries})))
    with pytest.raises(InputError, match="has no samples"):
        open_one(write(path, '{"metainfo": {}}'), format="mmocr")


def test_doctrs_folder_stands_for_its_labels(tmp_path):
    write(tmp_path / "labels.json", '{"a.png": "007", "b.png": 7}')
    first, second = rows_of(open_one(tmp_path))
    assert (first["text"], "not a string" in second["problem"]) == ("007", True)


def test_mjsynth_lists_with_no_index_and_with_labels_of_their_own(tmp_path):
    assert read(write(tmp_path / "a.txt", "./1/2/3_O_k_45.jpg\n"), "text") == ["O_k"]
    assert read(write(tmp_path / "b.txt", "./1/2/3_Ok_45.jpg ok\n"), "text") == ["ok"]


def test_file_names(tmp_path, image):
    for name in "a.b_1.png", "more/Cd_20.JPG":
        write(tmp_path / name, image)
    write(tmp_path / "notes.txt", "not an image")
    with pytest.raises(InputError) as error:
        open_one(tmp_path)
    assert "--manifest-format file-names" in error.value.hint
    assert "--column text=unnumbered" in open_one(tmp_path, format="file-names").notes[0]
    assert read(tmp_path, "text", format="file-names") == ["a.b_1", "Cd_20"]
    assert read(tmp_path, "text", format="file-names", roles={"text": "unnumbered"}) == [
        "a.b",
        "Cd",
    ]
    report = ctcaudit.check(f"{tmp_path}/**/*_*", manifest_format="file-names", model="pylaia")
    assert (report.summary["feasible"], len(report.findings)) == (2, 0)
