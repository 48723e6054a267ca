"""Arrow files, and the folders that the real `datasets` saves."""

import datasets
import pyarrow as pa
import pytest

from ctcaudit import InputError, check
from ctcaudit.manifests import open_manifests
from tests.manifests.support import parquet_bytes, read, write
from tests.support import run_cli
from tests.toolkits.support import clip, fits

ROWS = {"text": ["ab", "aaa", "c", "dd"], "frames": [2, 4, 1, 9], "other": [[1.5]] * 4}


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_file_is_read_and_cleaned_in_its_own_layout(tmp_path, writer):
    table = pa.table(ROWS).replace_schema_metadata({"a": "b"})
    with writer(tmp_path / "d.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=3)
    assert read(tmp_path / "d.arrow", "text") == ROWS["text"]
    assert run_cli("check", "d.arrow", "--write-clean", "clean.arrow", cwd=tmp_path).code == 1
    opener = pa.ipc.open_file if writer is pa.ipc.new_file else pa.ipc.open_stream
    assert (
        opener(tmp_path / "clean.arrow")
        .read_all()
        .equals(table.take([0, 2, 3]), check_metadata=True)
    )


def test_a_large_file_is_never_held_whole(tmp_path):
    batch = pa.record_batch({"text": ["ab"], "frames": [2], "other": [bytes(1 << 20)]})
    with pa.ipc.new_stream(tmp_path / "d.arrow", batch.schema) as file:
        for _ in range(40):
            file.write_batch(batch)
    [manifest], before = open_manifests([tmp_path / "d.arrow"]), pa.total_allocated_bytes()
    held = [(shard.read().num_rows, pa.total_allocated_bytes()) for shard in manifest.shards()]
    assert sum(rows for rows, _ in held) == 40
    assert max(size for _, size in held) - before < 20 << 20


def test_a_saved_dataset_is_one_manifest_and_its_clean_copy_loads(tmp_path):
    datasets.Dataset.from_dict(ROWS).save_to_disk(tmp_path / "train", num_shards=4)
    original = datasets.load_from_disk(tmp_path / "train")
    original.map(lambda row: {"text": "cached"})  # leaves a cache file in the folder
    assert read(tmp_path / "train", "text") == ROWS["text"]
    assert run_cli("check", "train", "--write-clean", "clean", cwd=tmp_path).code == 1
    clean = datasets.load_from_disk(tmp_path / "clean")
    assert clean.to_dict() == original.select([0, 2, 3]).to_dict()
    assert clean._fingerprint != original._fingerprint
    assert "is an input" in run_cli("check", "train", "--write-clean", "train", cwd=tmp_path).stderr


def test_each_split_of_a_dataset_dict(tmp_path):
    split = datasets.Dataset.from_dict(ROWS)
    datasets.DatasetDict(test=split, train=split).save_to_disk(tmp_path)
    assert [f.file for f in check(tmp_path).findings] == [
        str(tmp_path / "test"),
        str(tmp_path / "train"),
    ]


@pytest.mark.parametrize("damage", ["cut", "missing", "state"])
def test_a_damaged_folder_is_refused(tmp_path, damage):
    datasets.Dataset.from_dict(ROWS).save_to_disk(tmp_path)
    data = tmp_path / "data-00000-of-00001.arrow"
    if damage == "cut":
        data.write_bytes(data.read_bytes()[:-60])
    elif damage == "missing":
        data.unlink()
    else:
        write(tmp_path / "state.json", "{}")
    with pytest.raises(InputError, match=r"(?i)save"):
        check(tmp_path)


@pytest.mark.parametrize(
    "columns",
    [
        {"input_values": [[0.0] * 4880], "duration": [9.0]},
        {"input_values": [[[0.0] * 4880]]},
        {"input_values": [[0.0] * 9000], "attention_mask": [[1] * 4880 + [0] * 4120]},
        {"input_length": [4880]},
    ],
)
def test_prepared_columns(columns):
    columns = {"labels": [[5, 5]], **columns}
    for source in (columns, [{name: values[0] for name, values in columns.items()}]):
        assert fits(check(source, model="wav2vec2")) == [(3, 15)]


def test_a_small_input_length_is_not_taken_for_samples():
    with pytest.raises(InputError, match="gives no such sizes"):
        check({"labels": [[5, 5]], "input_length": [49]}, model="wav2vec2")


def test_times_beside_an_embedded_clip_cut_nothing_unless_they_are_named(tmp_path):
    audio = {"bytes": (tmp_path / clip(tmp_path / "a.wav", 16000)).read_bytes(), "path": "x.wav"}
    columns = {"audio": [audio], "text": ["ab"], "start": [0.5], "end": [0.75]}
    path = write(tmp_path / "m.parquet", parquet_bytes(columns))
    assert fits(check(path, model="wav2vec2")) == [(2, 49)]
    assert fits(check(path, model="wav2vec2", column=["start=start", "end=end"])) == [(2, 12)]
