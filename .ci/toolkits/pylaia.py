"""PyLaia's own table reader, transforms and network."""

import random
import sys
from importlib.util import find_spec, module_from_spec
from unittest.mock import MagicMock

import pytest
import torch
import yaml
from PIL import Image
from toolkits.checkouts import allow_torchvision
from toolkits.support import ours, random_texts

INSTALL = [
    ["--no-deps", "--ignore-requires-python", "pylaia==1.0.7", "torchvision==0.28.0"],
    ["imagesize", "natsort", "scipy"],
]

TOKENS = ["<ctc>", "<space>", "a", "b", "ch", "#"]


@pytest.fixture(scope="module", autouse=True)
def _only_data_and_models():
    """The package's `__init__` and its logging import a Lightning that needs an older torch."""
    allow_torchvision()
    sys.modules["laia"] = module_from_spec(find_spec("laia"))
    sys.modules["pytorch_lightning"] = MagicMock()
    sys.modules["pytorch_lightning.utilities"] = MagicMock(rank_zero_only=lambda function: function)
    # nnutils has no build for this torch. For a lone image, torch's own pooling does the same.
    sys.modules["nnutils_pytorch"] = MagicMock(adaptive_avgpool_2d=_pooled)


def _pooled(batch_input, output_sizes, batch_sizes):
    return torch.nn.functional.adaptive_avg_pool2d(batch_input, output_sizes)


@pytest.mark.parametrize("seed", range(24))
def test_ids_frames_and_dropped_rows(tmp_path, seed):
    from laia.data import PaddedTensor, TextImageFromTextTableDataset, transforms
    from laia.models.htr import LaiaCRNN
    from laia.utils import SymbolsTable

    rng = random.Random(seed)

    def sizes(*choices):
        return [rng.choice([rng.choice(choices), rng.choices(choices, k=2)]) for _ in range(3)]

    crnn = {
        "cnn_kernel_size": sizes(2, 3, 5),
        "cnn_stride": sizes(1, 1, 2),
        "cnn_dilation": sizes(1, 2),
        "cnn_poolsize": [rng.choice([0, 2, [2, 1], [1, 3]]) for _ in range(3)],
        "vertical_text": rng.random() < 0.3,
    }
    syms, table, config = tmp_path / "syms.txt", tmp_path / "train.txt", tmp_path / "model.yaml"
    syms.write_text("".join(f"{token} {index}\n" for index, token in enumerate(TOKENS)))
    config.write_text(yaml.dump({"syms": str(syms), "crnn": crnn}))
    texts = [*random_texts(rng, [f"{token} " for token in TOKENS[1:]], 8), ""]
    table.write_text("# a comment\n" + "".join(f"i{n} {text}\n" for n, text in enumerate(texts)))
    for number in range(len(texts)):
        Image.new("L", (rng.randint(300, 500), rng.randint(300, 400))).save(
            tmp_path / f"i{number}.png"
        )

    network = LaiaCRNN(
        num_input_channels=1,
        num_output_labels=len(TOKENS),
        cnn_num_features=[1] * 3,
        cnn_activation=[torch.nn.ReLU] * 3,
        cnn_dropout=[0] * 3,
        cnn_batchnorm=[False] * 3,
        image_sequencer="avgpool-1",
        rnn_units=1,
        rnn_layers=1,
        rnn_dropout=0,
        lin_dropout=0,
        **crnn,
    )
    to_image, to_ids = (
        transforms.vision.ToImageTensor(),
        transforms.text.ToTensor(SymbolsTable(syms)),
    )
    real = []
    for sample in TextImageFromTextTableDataset(str(table), [tmp_path], to_image, to_ids):
        image = sample["img"][None]
        with torch.no_grad():
            scores = network(PaddedTensor(image, torch.tensor([image.shape[2:]])))
        real.append((sample["id"], sample["txt"], len(scores.batch_sizes)))
    rows = ours(table, model=config)
    assert [(row.id, row.ids, row.frames) for row in rows if not row.dropped] == real
