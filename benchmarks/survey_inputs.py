"""The seeded inputs of survey.py. Each writer fills the working directory with `n` samples."""

import gzip
import io
import json
import shutil
import string
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import soundfile
import yaml
from PIL import Image
from pyarrow import csv, parquet

HERE = Path(__file__).resolve().parent
ENGLISH = (HERE / "sentences" / "measuring.txt").read_text("utf-8").splitlines()
CHINESE = (HERE / "sentences" / "measuring_zh.txt").read_text("utf-8").splitlines()
PLAIN = ["".join(c for c in line.lower() if c.isalpha() or c == " ") for line in ENGLISH]
ALPHABET = " " + string.ascii_lowercase
RATE = 16000


def rows(n, sentences=PLAIN, count=2):
    """Return (id, text, seconds) for each sample. One in 1,000 is too short for its text."""
    random = np.random.default_rng(0)
    picks = random.integers(len(sentences), size=(n, count)).tolist()
    seconds = random.uniform(7, 15, n).round(3)
    seconds[999::1000] = 0.205
    texts = (" ".join(sentences[k] for k in pick) for pick in picks)
    keys = (f"spk{k // 100:04}-{k:07}" for k in range(n))
    return list(zip(keys, texts, seconds.tolist(), strict=True))


def table(n, sentences=PLAIN):
    keys, texts, seconds = zip(*rows(n, sentences), strict=True)
    return pa.table({"id": keys, "text": texts, "duration": seconds})


def write_lines(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def clip(seconds, kind="wav"):
    file, noise = io.BytesIO(), np.random.default_rng(0).uniform(-0.3, 0.3, int(seconds * RATE))
    soundfile.write(file, noise, RATE, format=kind)
    return file.getvalue()


def picture(width, height=48):
    file, noise = io.BytesIO(), np.random.default_rng(0).integers(0, 2, (height, width), np.uint8)
    Image.fromarray(255 * noise).save(file, "png")
    return file.getvalue()


def speech(n):
    """Write a CSV of durations, and recipes and a vocabulary that can judge it."""
    csv.write_csv(table(n), "m.csv", csv.WriteOptions(quoting_style="none"))
    Path("wav2vec2").mkdir()
    Path("wav2vec2/config.json").write_text('{"model_type": "wav2vec2", "vocab_size": 32}')
    vocabulary = (HERE.parent / "sample_data" / "vocab.json").read_text()
    Path("wav2vec2/vocab.json").write_text(vocabulary.lower())
    tokens = ["<blank>", "<unk>", "<space>", *string.ascii_lowercase, "<sos/eos>"]
    write_lines("units.txt", (f"{token} {k}" for k, token in enumerate(tokens)))
    encoder = {"encoder": "conformer", "encoder_conf": {"input_layer": "conv2d"}}
    espnet = {"frontend_conf": {"hop_length": 160}, "token_type": "char", "token_list": tokens}
    wenet = {
        "tokenizer": "char",
        "tokenizer_conf": {"symbol_table_path": "units.txt"},
        "dataset_conf": {"fbank_conf": {"frame_shift": 10, "frame_length": 25}},
    }
    Path("espnet.yaml").write_text(yaml.dump(encoder | espnet))
    Path("wenet.yaml").write_text(yaml.dump(encoder | wenet))
    Path("own.py").write_text("def split(text):\n    return [ord(c) % 31 + 1 for c in text]\n")
    decisions = (f"{key},correct,{text},fixed" for key, text, _ in rows(n)[::100])
    write_lines("decisions.csv", ["id,decision,label,correction", *decisions])


def quoted_chinese(n):
    csv.write_csv(table(n, CHINESE), "m.csv")


def tables(n):
    data = table(n)
    parquet.write_table(data, "m.parquet")
    write_lines("m.jsonl", map(json.dumps, data.to_pylist()))
    Path("m.json").write_text(json.dumps(data.to_pylist()))


def subwords(n):
    import sentencepiece
    from tokenizers import SentencePieceBPETokenizer

    speech(n)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PLAIN), model_prefix="bpe", model_type="bpe", vocab_size=300,
        minloglevel=2,
    )  # fmt: skip
    tokenizer = SentencePieceBPETokenizer()
    tokenizer.train_from_iterator(PLAIN, vocab_size=300, show_progress=False)
    tokenizer.save("tokenizer.json")


def nemo(n):
    """Write transcripts with capitals and punctuation, as a NeMo manifest and as a CSV."""
    csv.write_csv(table(n, ENGLISH), "m.csv")
    entries = (
        {"audio_filepath": f"/absent/{key}.wav", "duration": seconds, "text": text}
        for key, text, seconds in rows(n, ENGLISH)
    )
    write_lines("m.json", map(json.dumps, entries))
    modules = "nemo.collections.asr.modules."
    model = {
        "labels": [*ALPHABET, "'"],
        "train_ds": {"normalize_transcripts": True},
        "preprocessor": {"_target_": modules + "AudioToMelSpectrogramPreprocessor"},
        "encoder": {"_target_": modules + "ConformerEncoder"},
        "decoder": {"_target_": modules + "ConvASRDecoder"},
    }
    Path("nemo.yaml").write_text(yaml.dump({"model": model}))


def cuts(n, supervisions=1):
    """Write Lhotse cuts with features, two thirds of them at another speed."""
    with gzip.open("cuts.jsonl.gz", "wt", compresslevel=1) as file:
        for k, (key, text, seconds) in enumerate(rows(n)):
            recording = {
                "id": key,
                "sources": [{"type": "file", "channels": [0], "source": f"/absent/{key}.flac"}],
                "sampling_rate": RATE,
                "num_samples": round(seconds * RATE),
                "duration": seconds,
                "channel_ids": [0],
            }
            if k % 3:
                speed = {"factor": 0.9 if k % 3 == 1 else 1.1}
                recording["transforms"] = [{"name": "Speed", "kwargs": speed}]
            features = {
                "type": "kaldi-fbank",
                "num_frames": round(seconds * 100),
                "num_features": 80,
                "frame_shift": 0.01,
                "sampling_rate": RATE,
                "start": 0,
                "duration": seconds,
                "storage_type": "lilcom_chunky",
                "storage_path": "fbank/feats-0.lca",
                "storage_key": f"{k * 999},44,55",
            }
            part = seconds / supervisions
            spoken = {"recording_id": key, "duration": part, "channel": 0, "text": text}
            parts = [{"id": f"{key}-{s}", "start": s * part} | spoken for s in range(supervisions)]
            cut = {"id": key, "start": 0, "duration": seconds, "channel": 0, "supervisions": parts}
            cut |= {"features": features, "recording": recording, "type": "MonoCut"}
            file.write(json.dumps(cut) + "\n")


def conversations(n):
    cuts(n // 2, supervisions=2)


def kaldi(n):
    samples = rows(n)
    write_lines("text", (f"{key} {text}" for key, text, _ in samples))
    write_lines("wav.scp", (f"{key} /absent/{key}.wav" for key, _, _ in samples))
    write_lines("utt2dur", (f"{key} {seconds}" for key, _, seconds in samples))


def fairseq(n):
    samples = rows(n)
    write_lines(
        "train.tsv", ["/absent", *(f"{key}.flac\t{int(s * RATE)}" for key, _, s in samples)]
    )
    write_lines("train.ltr", (" ".join(text.replace(" ", "|") + "|") for _, text, _ in samples))
    write_lines("dict.ltr.txt", (f"{letter} 100" for letter in ALPHABET.replace(" ", "|")))
    recipe = {
        "task": {"_name": "audio_finetuning", "labels": "ltr"},
        "model": {"_name": "wav2vec_ctc"},
        "criterion": {"_name": "ctc"},
    }
    Path("fairseq.yaml").write_text(yaml.dump(recipe))


def stm(n):
    lines = (
        f"talk{k // 100} 1 spk {k % 100 * 20} {k % 100 * 20 + seconds:.3f} <o,f0,male> {text}"
        for k, (_, text, seconds) in enumerate(rows(n))
    )
    write_lines("m.stm", lines)


def clips(n):
    """Write clips of about a second as files, in a tar shard and in a Parquet file."""
    sounds = [clip(0.8 + k / 50) for k in range(20)]
    samples = [(key, text[:20], sounds[k % 20]) for k, (key, text, _) in enumerate(rows(n))]
    with tarfile.open("m.tar", "w", format=tarfile.GNU_FORMAT) as shard:
        for key, text, sound in samples:
            Path(f"{key}.wav").write_bytes(sound)
            for suffix, content in ("wav", sound), ("txt", text.encode()):
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    write_lines("m.csv", ["audio,text", *(f"{key}.wav,{text}" for key, text, _ in samples)])
    embedded = [{"audio": {"bytes": s, "path": key}, "text": text} for key, text, s in samples]
    parquet.write_table(pa.Table.from_pylist(embedded), "m.parquet", 100, use_dictionary=False)


def images(n):
    """Write text lines as a PaddleOCR list, as .gt.txt pairs and as an LMDB."""
    import lmdb

    pictures = [picture(300 + 10 * k) for k in range(20)]
    samples = [(key, text[:20], pictures[k % 20]) for k, (key, text, _) in enumerate(rows(n))]
    Path("lines").mkdir()
    with lmdb.open("lmdb", map_size=2**30) as database, database.begin(write=True) as entries:
        entries.put(b"num-samples", b"%d" % n)
        for number, (key, text, content) in enumerate(samples, 1):
            Path(f"lines/{key}.png").write_bytes(content)
            Path(f"lines/{key}.gt.txt").write_text(text)
            entries.put(b"image-%09d" % number, content)
            entries.put(b"label-%09d" % number, text.encode())
    write_lines("list.txt", (f"lines/{key}.png\t{text}" for key, text, _ in samples))


def line_sizes(n):
    lines = (f"{key},{text[:22]},{round(s * 60)},48" for key, text, s in rows(n))
    write_lines("m.csv", ["id,text,width,height", *lines])
    write_lines("dict.txt", ALPHABET)


def pages(n):
    """Write PAGE files of 40 lines, each with a sloped baseline and an outline of 20 points."""
    samples, across = rows(n, count=1), range(20, 1020, 100)
    for first in range(0, n, 40):
        lines = []
        for k, (key, text, _) in enumerate(samples[first : first + 40]):
            top, baseline, bottom = (
                [f"{x},{60 * k + down + x // 200}" for x in across] for down in (10, 45, 58)
            )
            lines.append(
                f'<TextLine id="{key}"><Coords points="{" ".join(top + bottom[::-1])}"/>'
                f'<Baseline points="{" ".join(baseline[::3])}"/>'
                f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv></TextLine>"
            )
        Path(f"{first}.xml").write_text(
            '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">'
            f'<Page imageFilename="{first}.png" imageWidth="1100" imageHeight="2500">'
            f'<TextRegion id="r">{"".join(lines)}</TextRegion></Page></PcGts>'
        )


def batch(n, frames=400, classes=32, length=80):
    """Return (T, N, V) logits that spell their labels, as a trained model's do, and the labels."""
    random = np.random.default_rng(0)
    labels = random.integers(1, classes, (n, length))
    logits = random.standard_normal((frames, n, classes), np.float32)
    spoken = np.zeros((frames, n), int)
    spoken[np.arange(length) * (frames // length)] = labels.T
    np.put_along_axis(logits, spoken[..., None], 8, axis=2)
    return logits, labels


def scores(n):
    logits, labels = batch(n)
    np.save("logits.npy", logits)
    np.save("labels.npy", labels)


def hugging_face(n):
    """Write clips of 3 to 5 s, and a wav2vec2 of 2 million random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=192, num_hidden_layers=4, intermediate_size=768, conv_dim=[128] * 7
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained("model")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("model")
    shutil.copy(HERE.parent / "sample_data" / "vocab.json", "model")
    samples = rows(n, count=1)
    for key, _, seconds in samples:
        Path(f"{key}.wav").write_bytes(clip(1 + seconds / 4))
    write_lines("m.csv", ["audio,text", *(f"{key}.wav,{text.upper()}" for key, text, _ in samples)])


def onnx_lines(n):
    """Write text lines, and a network of four random convolutions with PP-OCR's interface."""
    import onnx

    images(n)
    graph = """
        <ir_version: 8, opset_import: ["" : 17]>
        lines (float[N, 3, 48, W] x) => (float[N, T, 28] y) <int64[1] rows = {2}> {
            a = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w0) b = Relu(a)
            c = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(b, w1) d = Relu(c)
            e = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(d, w2) f = Relu(e)
            g = Conv(f, w3) h = Squeeze(g, rows) i = Transpose<perm=[0, 2, 1]>(h)
            y = Softmax<axis=2>(i)
        }"""
    model, random = onnx.parser.parse_model(graph), np.random.default_rng(0)
    for k, shape in enumerate([(64, 3, 3, 3), (128, 64, 3, 3), (256, 128, 3, 3), (28, 256, 6, 1)]):
        weights = 0.05 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{k}"))
    onnx.helper.set_model_props(model, {"character": "\n".join(string.ascii_lowercase)})
    onnx.save(model, "model.onnx")


def training(n):
    """Write a script that trains the example's network for `n` steps."""
    shutil.copy(HERE.parent / "examples" / "train_crnn.py", ".")
    Path("train.py").write_text(f"""
import torch
from train_crnn import BATCH, STRIDE, Crnn, random_lines

torch.manual_seed(0)
model, lines = Crnn(), random_lines(10 * BATCH, seed=1)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for epoch in range({n // 10}):
    for batch in torch.utils.data.DataLoader(lines, BATCH, shuffle=True, collate_fn=list):
        targets = torch.tensor([int(digit) + 1 for line in batch for digit in line.text])
        frames = [len(line.pixels) // STRIDE for line in batch]
        lengths = [len(line.text) for line in batch]
        optimizer.zero_grad()
        torch.nn.functional.ctc_loss(model(batch), targets, frames, lengths).backward()
        optimizer.step()
""")


def nothing(_):
    """Write no file, for the commands that read none."""
