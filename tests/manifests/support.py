"""Reading manifests into plain rows, and a small dataset in each format."""

import io
import json
import pickle
import tarfile

import pyarrow as pa
from pyarrow import parquet

from ctcaudit.manifests import SCHEMA, ManifestOptions, open_manifests


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def open_one(path, **options):
    (manifest,) = open_manifests([path], ManifestOptions(**options))
    return manifest


def rows_of(manifest):
    """Each row's stated values. Also holds every shard to the schema, as a worker would get it."""
    rows = []
    for shard in manifest.shards():
        table = pickle.loads(pickle.dumps(shard)).read()
        table.validate(full=True)
        assert all(field.type == SCHEMA.field(field.name).type for field in table.schema)
        assert len({"text", "ids"} & set(table.column_names)) == 1
        rows += [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]
    assert all(row.keys() & {"text", "ids", "problem"} for row in rows)
    return rows


def read(path, *columns, **options):
    """A tuple for each row, or a value if one column is asked for."""
    rows = rows_of(open_one(path, **options))
    picked = [tuple(row.get(column) for column in columns) for row in rows]
    return [values[0] for values in picked] if len(columns) == 1 else picked


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet_bytes(columns, **options):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer, **options)
    return buffer.getvalue()


def tar_bytes(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def cut(key, text, **fields):
    source = {"type": "file", "channels": [0], "source": "r.wav"}
    return {
        "id": key,
        "start": 3.0,
        "duration": 1.5,
        "supervisions": [{"start": 0, "duration": 1.0, "text": text}],
        "recording": {"sources": [source], "sampling_rate": 8000, "num_samples": 80000},
        "type": "MonoCut",
    } | fields


def kraken_file(path, texts, image, kind="baseline"):
    """As `ketos compile` writes it. The first line is for validation."""
    trains = [number > 0 for number in range(len(texts))]
    lines = [{"text": text, "im": image} for text in texts]
    table = pa.table({"lines": lines, "train": trains, "validation": [not t for t in trains]})
    description = json.dumps({"type": f"kraken_recognition_{kind}", "image_type": "raw"})
    table = table.replace_schema_metadata({"lines": description})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


def page(*lines):
    return (
        '<?xml version="1.0"?>\n<PcGts xmlns="http://example.org/PAGE/2019-07-15">\n'
        '<Page imageFilename="p.png"><TextRegion>\n' + "\n".join(lines) + "\n"
        "<TextEquiv><Unicode>the whole region</Unicode></TextEquiv></TextRegion></Page></PcGts>"
    )


def page_line(key, text):
    return (
        f'<TextLine id="{key}"><Coords points="10,5 210,7 208,45 12,44"/>'
        "<Word><TextEquiv><Unicode>a word</Unicode></TextEquiv></Word>"
        f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv></TextLine>"
    )


ALTO = """<alto xmlns="http://example.org/alto/v4"><Description>
<MeasurementUnit>pixel</MeasurementUnit>
<sourceImageInformation><fileName>p.png</fileName></sourceImageInformation></Description>
<TextLine ID="u1" WIDTH="200.0" HEIGHT="40"><String CONTENT="see"/><SP/><String CONTENT="me"/>
</TextLine><TextLine ID="u2" WIDTH="90" HEIGHT="40"><String CONTENT="bookkeeper"/></TextLine></alto>
"""

# Each holds the samples "see me" and "bookkeeper". Format: (what to name, files, the first row).
DATASETS = {
    "csv": (
        "m.csv",
        {"m.csv": 'ID,Audio,Text,Output Length\nu1,a.wav,"see me",9\nu2,b.wav,bookkeeper,12\n'},
        {"line": 2, "id": "u1", "audio": "a.wav", "frames": 9},
    ),
    "tsv": (
        "m.tsv",
        {"m.tsv": "path\tlabel\twidth\theight\na.png\tsee me\t99\t32\nb.png\tbookkeeper\t80\t32\n"},
        {"line": 2, "image": "a.png", "width": 99, "height": 32},
    ),
    "jsonl": (
        "metadata.jsonl",
        {
            "metadata.jsonl": jsonl(
                {"file_name": "a.flac", "sentence": "see me", "num_samples": 900},
                {"file_name": "b.flac", "sentence": "bookkeeper", "num_samples": 800},
            )
        },
        {"line": 1, "audio": "a.flac", "samples": 900},
    ),
    "json": (
        "m.json",
        {"m.json": '[\n {"text":"see me","frames":9},\n {"text":"bookkeeper","frames":12}\n]'},
        {"line": 2, "frames": 9},
    ),
    "parquet": (
        ".",
        {
            "data/train-00000-of-00001.parquet": parquet_bytes(
                {
                    "audio": [{"bytes": b"RIFF", "path": "a.wav"}, {"bytes": b"x", "path": None}],
                    "path": ["/elsewhere/a.wav", "/elsewhere/b.wav"],
                    "text": ["see me", "bookkeeper"],
                    "label": [3, 4],
                }
            )
        },
        {"audio": "a.wav", "media": b"RIFF"},
    ),
    "deepspeech": (
        "m.csv",
        {"m.csv": "wav_filename,wav_filesize,transcript\na.wav,0,see me\nb.wav,9,bookkeeper\n"},
        {"line": 2, "audio": "a.wav"},
    ),
    "common-voice": (
        "train.tsv",
        {
            "train.tsv": "client_id\tpath\tsentence_id\tsentence\n"
            "c\ta.mp3\ts1\tsee me\nc\tb.mp3\ts2\tbookkeeper\n",
            "clip_durations.tsv": "clip\tduration[ms]\nb.mp3\t900\na.mp3\t4176\n",
        },
        {"line": 2, "audio": "a.mp3", "duration": 4.176, "duration_step": 0.001},
    ),
    "nemo": (
        "m.json",
        {
            "m.json": jsonl(
                {"audio_filepath": "a.wav", "offset": 12, "duration": 1.5, "text": "see me"},
                {"audio_filepath": "a.wav", "duration": 2, "text": "bookkeeper", "pred_text": "x"},
            )
        },
        {"line": 1, "audio": "a.wav", "offset": 12, "duration": 1.5, "duration_step": 0},
    ),
    "wenet": (
        "data.list",
        {
            "data.list": jsonl(
                {"key": "u1", "wav": "a.wav", "txt": "see me", "start": 0.1, "end": 0.3},
                {"key": "u2", "wav": "b.wav", "txt": "bookkeeper"},
            )
        },
        {"line": 1, "id": "u1", "audio": "a.wav", "offset": 0.1, "duration": 0.2},
    ),
    "lhotse": (
        "cuts.jsonl",
        {"cuts.jsonl": jsonl(cut("u1", "see me"), cut("u2", "bookkeeper", start=0))},
        {"line": 1, "id": "u1", "audio": "r.wav", "offset": 3, "duration": 1.5, "rate": 8000}
        | {"duration_step": 0, "stretches": [{"text": "see me", "duration": 1}]},
    ),
    "speechbrain": (
        "m.json",
        {
            "m.json": json.dumps(
                {
                    "u1": {
                        "wav": {"file": "{data_root}/a.wav", "start": 100, "stop": 900},
                        "words": "see me",
                    },
                    "u2": {"wav": "{data_root}/b.wav", "words": "bookkeeper"},
                },
                indent=2,
            )
        },
        {"line": 2, "id": "u1", "audio": "a.wav", "offset_samples": 100, "segment_samples": 800},
    ),
    "kaldi": (
        "train",
        {
            "train/text": "u1  see me\nu2\tbookkeeper\n",
            "train/wav.scp": "r2 b.wav\nr1 flac -d a.flac |\n",
            "train/segments": "u1 r1 3.00 4.10\nu2 r2 0 -1\n",
            "train/utt2num_frames": "u1 108\nu2 50\n",
            "train/utt2spk": "u1 s\nu2 s\n",
            "train/spk2utt": "s u1 u2\n",
        },
        {"line": 1, "id": "u1", "audio": "flac -d a.flac |", "offset": 3, "duration": 1.1}
        | {"features": 108, "recording": "r1"},
    ),
    "fairseq": (
        "train.tsv",
        {"train.tsv": "/corpus\na.flac\t24000\nb.flac\t900\n", "train.wrd": "see me\nbookkeeper\n"},
        {"line": 2, "audio": "a.flac", "samples": 24000},
    ),
    "fairseq-s2t": (
        "m.tsv",
        {
            "m.tsv": "id\taudio\tn_frames\ttgt_text\tspeaker\n"
            "u1\tfbank80.zip:4096:48128\t150\tsee me\ts\nu2\tfbank80.zip:9:9\t9\tbookkeeper\ts\n"
        },
        {"line": 2, "id": "u1", "features": 150},
    ),
    "ljspeech": (
        ".",
        {"metadata.csv": 'u1|"c" me|see me\nu2|bk|bookkeeper\n'},
        {"line": 1, "id": "u1", "audio": "u1"},
    ),
    "librispeech": (
        ".",
        {"1/2/1-2.trans.txt": "1-2-0 see me \n\n", "1/3/1-3.trans.txt": "1-3-0 bookkeeper"},
        {"line": 1, "id": "1-2-0", "audio": "1/2/1-2-0.flac"},
    ),
    "webdataset": (
        "s.tar",
        {
            "s.tar": tar_bytes(
                {
                    "d.1/u1.input.mp3": b"ID3",
                    "d.1/u1.txt": b"see me\n",
                    "u2.txt": b"bookkeeper",
                    "u2.flac": b"fLaC",
                }
            )
        },
        {"id": "d.1/u1", "audio": "d.1/u1.input.mp3", "media": b"ID3"},
    ),
    "wenet-shards": (
        "data.list",
        {
            "data.list": "shards/s.tar\n",
            "shards/s.tar": tar_bytes(
                {"u.1.txt": b"see me", "u.1.wav": b"RIFF", "u.2.txt": b"bookkeeper", "u.2.wav": b""}
            ),
        },
        {"id": "u.1", "audio": "u.1.wav", "media": b"RIFF"},
    ),
    "paddleocr": (
        "rec.txt",
        {"rec.txt": '["a.jpg","c.jpg"]\tsee me\t320\t48\nb.jpg\tbookkeeper\t100\t48\n'},
        {"line": 1, "image": "a.jpg", "mixed_with": ["c.jpg"], "width": 320, "height": 48},
    ),
    "icdar": (
        "gt.txt",
        {"gt.txt": '\ufeffword_1.png, "see me"\r\nword_2.png, "bookkeeper"\r\n'},
        {"line": 1, "image": "word_1.png"},
    ),
    "easyocr": (
        "labels.csv",
        {"labels.csv": "filename,words\n1.jpg,see me\n2.jpg,bookkeeper"},
        {"line": 2, "image": "1.jpg"},
    ),
    "doctr": (
        "labels.json",
        {"labels.json": '{"a.png": "see me",\n "b.png": "bookkeeper"}'},
        {"line": 1, "image": "a.png"},
    ),
    "mmocr": (
        "train.json",
        {
            "train.json": '{"metainfo": {"task_name": "textrecog"}, "data_list": [\n'
            '{"img_path": "a.png", "instances": [{"text": "see me"}]},\n'
            '{"img_path": "b.png", "instances": [{"text": "bookkeeper"}]}], "more": [1]}'
        },
        {"line": 2, "image": "a.png"},
    ),
    "mjsynth": (
        "annotation.txt",
        {"annotation.txt": "./1/2/5_see me_45.jpg 45\n./1/2/6_bookkeeper_9.jpg 9\n"},
        {"line": 1, "image": "./1/2/5_see me_45.jpg"},
    ),
    "path-list": (
        "label.txt",
        {"label.txt": "my scans/a.jpg see me\nb.jpg bookkeeper\n"},
        {"line": 1, "image": "my scans/a.jpg"},
    ),
    "iam": (
        "lines.txt",
        {
            "lines.txt": "# format: id, text\n#\nz01-000u-00 ok 150 12 400 700 1600 90 see|me\n"
            "z01-000u-01 err 150 12 400 700 -1 -1 bookkeeper\n"
        },
        {"line": 3, "id": "z01-000u-00", "image": "z01/z01-000u/z01-000u-00.png"}
        | {"width": 1600, "height": 90},
    ),
    "gt-pairs": (
        "*.gt.txt",
        {"1.gt.txt": "see me\n", "1.bin.png": "", "2.gt.txt": "bookkeeper"},
        {"line": 1, "id": "1", "image": "1.bin.png"},
    ),
    "text-pairs": (
        ".",
        {"s/1.lab": "see me\n", "s/1.wav": "", "s/2.txt": "bookkeeper", "s/2.flac": ""},
        {"line": 1, "id": "s/1", "audio": "s/1.wav"},
    ),
    "media-list": (
        "train.files",
        {
            "train.files": "gt/1.nrm.png\ngt/2.png\n",
            "gt/1.gt.txt": "see me\n",
            "gt/1.nrm.png": "",
            "gt/2.gt.txt": "bookkeeper\r\n",
        },
        {"line": 1, "id": "1", "image": "1.nrm.png"},
    ),
    "stm": (
        "talk.stm",
        {
            "talk.stm": ";; a comment\ntalk A ann 0.5 3.0 <o,f0,female> see me\n"
            "talk A gap 3.0 4.0 <o,,> ignore_time_segment_in_scoring\ntalk 1 bo 4 5.5 bookkeeper\n"
        },
        {"line": 2, "id": "talk-A-ann-0.5", "audio": "talk", "offset": 0.5, "duration": 2.5}
        | {"channel": 0, "recording": "talk"},
    ),
    "page": (
        "p.xml",
        {
            "p.xml": page(
                page_line("u1", "see me"), page_line("u2", "bookkeeper").replace("10,5 ", "9,5 ")
            )
        },
        {
            "line": 4,
            "id": "u1",
            "image": "p.png",
            "crop_width": 200,
            "crop_height": 40,
            "crop_x": 10,
            "crop_y": 5,
            "polygon": "10,5 210,7 208,45 12,44",
        },
    ),
    "alto": (
        ".",
        {"p.xml": ALTO, "mets.xml": "<mets></mets>"},
        {"line": 4, "id": "u1", "image": "p.png", "crop_width": 200, "crop_height": 40},
    ),
}


def save_dataset(folder, format):
    name, files, _ = DATASETS[format]
    for file, content in files.items():
        write(folder / file, content)
    return folder / name
