"""The commands and formulas of the reference, and the faults of sample_data/README.md."""

import gzip
import json
import re
import shlex
import shutil

import numpy as np
import pytest
import sentencepiece
import soundfile
from PIL import Image

from ctcaudit.frame_rules import PRESETS
from ctcaudit.frame_rules.stages import KINDS
from ctcaudit.toolkits.huggingface import FAMILIES
from tests.manifests.support import cut, jsonl, page, page_line, write
from tests.support import ROOT, SAMPLE_DATA, run_cli
from tests.toolkits.test_recipes import ESPNET, WENET, jasper
from tests.toolkits.test_token_tables import FAIRSEQ

PAGE = (ROOT / "docs/reference/models.md").read_text("utf-8")
TRAINERS = (ROOT / "docs/reference/trainers.md").read_text("utf-8")
COMMANDS = re.findall(r"^\|[^|]+\| `ctcaudit (check [^`]*)`", TRAINERS, re.MULTILINE)
FORMULAS = dict(re.findall(r"^\| `([\w-]+)` \| `?([^|`]+)`? \|", PAGE, re.MULTILINE))

# No model fits the second label into 1 s, or into an image of 200 by 40 pixels.
TEXTS = {"good": "see me", "bad": " ".join(["see me"] * 40)}
NO_FILTER = "filter_conf: {token_max_length: 999, max_output_input_ratio: 9}"
BASELINE = '<Baseline points="10,40 210,40"/>'
LETTERS = [" ", "e", "m", "s"]


def each(line):
    return "".join(line.format(id=key, text=text) + "\n" for key, text in TEXTS.items())


def spaced(text, space):
    return " ".join(space if letter == " " else letter for letter in text)


def write_pieces(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["see me", "me see"] * 9),
        model_prefix=folder / "bpe",
        model_type="bpe",
        vocab_size=10,
        num_threads=1,
        minloglevel=2,
    )
    shutil.copy(folder / "bpe.model", folder / "tokenizer.model")
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "bpe.model")).id_to_piece
    for name, blank in (("units.txt", "<blank>"), ("tokens.txt", "<blk>")):
        tokens = [blank, *pieces(list(range(10)))]
        write(folder / name, "".join(f"{token} {index}\n" for index, token in enumerate(tokens)))


@pytest.fixture(scope="module")
def toolkits(tmp_path_factory):
    """One good and one infeasible sample, in the files of each toolkit."""
    folder = tmp_path_factory.mktemp("toolkits")
    (folder / "images").mkdir()
    for key in [*TEXTS, "p"]:
        soundfile.write(folder / f"{key}.wav", np.full(16000, 0.1), 16000)
        Image.new("L", (220, 50)).save(folder / f"{key}.png")
        shutil.copy(folder / f"{key}.png", folder / "images")
    soundfile.write(folder / "r.wav", np.full(80000, 0.1), 8000)
    write_pieces(folder)
    rows = TEXTS.items()
    lines = [page_line(*row).replace("12,44", f"1{n},44") for n, row in enumerate(rows)]
    files = {
        "metadata.csv": "file_name,transcription\n" + each("{id}.wav,{text}"),
        "vocab.json": '{"|": 0, "e": 1, "m": 2, "s": 3, "[UNK]": 4, "[PAD]": 5}',
        "train.tsv": f"{folder}\n" + each("{id}.wav\t16000"),
        "train.ltr": "".join(spaced(text, "|") + " |\n" for _, text in rows),
        "dict.ltr.txt": "e 9\n| 5\ns 3\nm 2\n",
        "train.json": each('{{"audio_filepath": "{id}.wav", "duration": 1, "text": "{text}"}}'),
        "checkpoint/config.json": '{"model_type": "wav2vec2"}',
        "recipe.yaml": jasper("{stride: [2], repeat: 1}") + f"  labels: {json.dumps(LETTERS)}",
        "data/train/text": each("{id} {text}"),
        "data/train/wav.scp": each("{id} {id}.wav"),
        "exp/config.yaml": ESPNET % "conv2d" + "token_type: bpe\nbpemodel: bpe.model",
        "base_10h.yaml": FAIRSEQ,
        "speechbrain.csv": "ID,duration,wav,wrd\n" + each("{id},1.0,{id}.wav,{text}"),
        "data.list": each('{{"key": "{id}", "wav": "{id}.wav", "txt": "{text}"}}'),
        "train_conformer.yaml": f"tokenizer: char\n{WENET}  {NO_FILTER}",
        "cuts.jsonl.gz": gzip.compress(
            jsonl(*(cut(*row, start=n) for n, row in enumerate(rows))).encode()
        ),
        "train.csv": "wav_filename,wav_filesize,transcript\n" + each("{id}.wav,0,{text}"),
        "labels.json": json.dumps(["_", *LETTERS]),
        "rec_gt_train.txt": each("{id}.png\t{text}"),
        "en_dict.txt": "e\nm\ns\n \n",
        "rec.yml": "Global: {character_dict_path: en_dict.txt, max_text_length: 300}\n"
        "Architecture: {Backbone: {name: PPLCNetV3}}",
        "create_model.yaml": "syms: syms.txt",
        "en_filtered_config.yaml": "{lang_char: ' ems', FeatureExtraction: VGG, imgW: 600}",
        **{f"ground-truth/{n}.gt.txt": text for n, text in enumerate(TEXTS.values())},
        **{f"ground-truth/{n}.png": (folder / "p.png").read_bytes() for n in range(2)},
        "labels.csv": "filename,words\n" + each("{id}.png,{text}"),
        "lines.csv": "image,text\n" + each("{id}.png,{text}"),
        "train.txt": "".join(f"{key} {spaced(text, '<space>')}\n" for key, text in rows),
        "syms.txt": "<ctc> 0\n<space> 1\ne 2\nm 3\ns 4\n",
        "page.xml": page(*lines).replace("<Word>", f"{BASELINE}<Word>"),
    }
    for name, content in files.items():
        write(folder / name, content)
    return folder


def test_the_page_has_commands():
    assert len(COMMANDS) >= 15


@pytest.mark.parametrize("command", COMMANDS)
def test_each_toolkits_command_finds_the_infeasible_sample_alone(toolkits, command):
    result = run_cli(*shlex.split(command), "--json", cwd=toolkits)
    assert result.code == 1, result.stderr
    found = {(finding["index"], finding["code"]) for finding in result.json["findings"]}
    assert found - {(1, "label-too-long")} == {(1, "too-few-frames")}


@pytest.mark.parametrize("name", [name for name in PRESETS if not name.endswith("-legacy")])
def test_each_presets_formula(name):
    sizes = np.arange(1400, 9000)
    names = {"n": sizes, "w": sizes, "h": 47, "up": lambda a, b: -(-a // b), "max": np.maximum}
    assert (
        PRESETS[name].frames(sizes, np.full(len(sizes), 47)) == eval(FORMULAS[name], names)
    ).all()


def test_every_family_and_stage_is_described():
    assert all(f"`{family}`" in TRAINERS for family in FAMILIES)
    assert all(f"`{kind}:" in PAGE for kind in KINDS)


def planted(heading):
    readme = (SAMPLE_DATA / "README.md").read_text("utf-8")
    section = readme.split(f"\n## `{heading}`")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `?(\w+)`? \|.*\| `([\w-]+)` \|$", section, re.MULTILINE))


@pytest.mark.parametrize(
    "command",
    re.findall(r"^ctcaudit ([^#\n]*)", (SAMPLE_DATA / "README.md").read_text("utf-8"), re.M),
)
def test_the_sample_data_gives_the_planted_faults_and_no_other(command):
    words = command.split()
    result = run_cli(*words, "--json", "--all", cwd=SAMPLE_DATA)
    assert result.code == 1
    assert {(found["id"], found["code"]) for found in result.json["findings"]} == planted(words[1])
    infeasible = [sample for sample in result.json["samples"] if sample["feasible"] is False]
    assert sum(sample["label_length"] <= sample["frames"] for sample in infeasible) == 1


def test_the_sample_data_is_small():
    assert sum(path.stat().st_size for path in SAMPLE_DATA.rglob("*")) < 3_000_000
