"""kraken's own data module and networks, from the files to the lengths that its loss is given."""

import math
import random
from types import SimpleNamespace
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageDraw
from toolkits.checkouts import allow_torchvision
from toolkits.support import ours, random_texts

import ctcaudit
from ctcaudit.toolkits import make_rule

INSTALL = [
    ["--no-deps", "kraken==7.1.1", "coremltools", "torchvision==0.28.0"],
    [
        "torch==2.13.0",
        "cattrs",
        "iso639-lang",
        "lightning==2.6.1",
        "pyaml",
        "requests",
        "scikit-image",
        "scikit-learn",
        "shapely",
    ],
]

PAGE_SIZE = 1400
PARTS = [*"abcdé ﬁ", "e\u0301", "\u00a0", "\u200c", "\u00ad", "\u200f"]
HEBREW = [*"אבג .,", "\u05b0"]
SMALL = "[1,48,0,1 Cr3,3,2 Mp2,2 Cr3,4,2,1,2 S1(1x0)1,3 Lbx2]"


@pytest.fixture(scope="module", autouse=True)
def _torchvision():
    allow_torchvision()


def theirs(files, spec=SMALL, **settings):
    """(ids, frames, the line's size) of each sample that kraken can load."""
    from kraken.configs import VGSLRecognitionTrainingConfig, VGSLRecognitionTrainingDataConfig
    from kraken.lib.codec import PytorchCodec
    from kraken.lib.dataset import collate_sequences
    from kraken.lib.vgsl import TorchVGSLModel
    from kraken.train.vgsl import VGSLRecognitionDataModule

    files, codec = list(map(str, files)), settings.pop("codec", None)
    config = VGSLRecognitionTrainingDataConfig(
        training_data=files, evaluation_data=files, **settings
    )
    module = VGSLRecognitionDataModule(config)
    network = TorchVGSLModel(vgsl=spec or VGSLRecognitionTrainingConfig().spec)
    _, channels, height, width = network.input
    sizes = SimpleNamespace(height=height, width=width, channels=channels)
    module.trainer = SimpleNamespace(lightning_module=sizes)
    module.setup("fit")
    data = module.train_set.dataset
    data.encode(codec and PytorchCodec(codec))
    found = []
    for index in range(len(data)):
        sample = data[index]
        if index not in data.failed_samples:
            batch = collate_sequences([sample])
            with torch.no_grad():
                _, frames = network.nn(batch["image"], batch["seq_lens"])
            found.append((sample["target"].tolist(), int(frames)))
    return found


def pattern(ids):
    """A label's length and repeats, which hold whatever its ids and their order."""
    return len(ids), int(np.sum(np.diff(ids) == 0))


def random_line(rng, level):
    """A baseline with its polygon. Some leave the page, and some are too short."""
    angle = 0 if level else rng.choice([rng.uniform(-0.3, 0.3), rng.uniform(-math.pi, math.pi)])
    length = rng.choice([3, *range(150, 650, 25)])
    count = 2 if level or length == 3 else rng.choice([2, 3, 8, 30])
    bend, above, below = rng.uniform(0, 25) * (count > 2), rng.randint(20, 50), rng.randint(5, 20)
    start = complex(rng.randint(500, 900), rng.randint(500, 900))

    def points(across, count):
        places = [
            t * length + 1j * (bend * math.sin(3 * t) + across()) for t in np.linspace(0, 1, count)
        ]
        turned = [start + place * np.exp(1j * angle) for place in places]
        return [(round(place.real), round(place.imag)) for place in turned]

    corners = max(count, rng.choice([2, 12]))
    top = points(lambda: -above + rng.randint(-4, 4), corners)
    polygon = top + points(lambda: below + rng.randint(-3, 3), corners)[::-1]
    return points(int, count), polygon + polygon[:1] * rng.randint(0, 1)


def write_page(path, rng, texts, format, level=True):
    Image.new("L", (PAGE_SIZE, PAGE_SIZE), 230).save(path.with_suffix(".png"))
    lines = []
    for number, text in enumerate(texts):
        baseline, polygon = (
            " ".join(f"{x},{y}" for x, y in each) for each in random_line(rng, level)
        )
        baseline = baseline if number < 2 or rng.random() < 0.9 else ""
        if format == "page":
            baseline += " " * (rng.random() < 0.05)
            reading = f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv>"
            reading = rng.choice([reading, reading, f"<Word>{reading}</Word>" * 2])
            shape = f'<Coords points="{polygon}"/><Baseline points="{baseline}"/>'
            lines.append(f'<TextLine id="l{number}">{shape}{reading}</TextLine>')
        else:
            words = [f"<String CONTENT={quoteattr(word)}/>" for word in text.split(" ")]
            reading = rng.choice(["<SP/>", ""]).join(words) + '<HYP CONTENT="-"/>'
            shape = f'<Shape><Polygon POINTS="{polygon}"/></Shape>'
            lines.append(
                f'<TextLine ID="l{number}" BASELINE="{baseline}">{shape}{reading}</TextLine>'
            )
    body, image = "\n".join(lines), path.with_suffix(".png").name
    page = (
        '<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15">'
        f'<Page imageFilename="{image}" imageWidth="{PAGE_SIZE}" imageHeight="{PAGE_SIZE}">'
        f'<TextRegion id="r"><Coords points="0,0 9,0 9,9"/>\n{body}\n</TextRegion></Page></PcGts>'
    )
    alto = (
        '<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description>'
        f"<MeasurementUnit>pixel</MeasurementUnit><sourceImageInformation><fileName>{image}"
        f'</fileName></sourceImageInformation></Description><Layout><Page WIDTH="{PAGE_SIZE}" '
        f'HEIGHT="{PAGE_SIZE}"><PrintSpace><TextBlock ID="b">'
        f"\n{body}\n</TextBlock></PrintSpace></Page></Layout></alto>"
    )
    path.write_text(page if format == "page" else alto, "utf-8")
    return path


@pytest.mark.parametrize("format", ["page", "alto"])
@pytest.mark.parametrize(
    ("parts", "settings"),
    [
        (PARTS, {}),
        (HEBREW, {}),
        (PARTS, {"normalization": "NFKD", "padding": 5}),
        (PARTS, {"normalize_whitespace": False, "bidi_reordering": False}),
        (PARTS, {"codec": {"a": [1], "ab": [2], "b": [3, 3], "c": [4, 1], " ": [5]}}),
    ],
)
def test_level_lines_are_exact(tmp_path, format, parts, settings):
    rng = random.Random(1)
    texts = [parts[0] + text for text in random_texts(rng, parts, 40)] + [" ", "\u200c"]
    path = write_page(tmp_path / "p.xml", rng, texts, format)
    (tmp_path / "e.yml").write_text(yaml.dump({"train": {"spec": SMALL, **settings}}))
    rows = ours(path, model=tmp_path / "e.yml")
    same = list if "codec" in settings else pattern
    kept = [(same(row.ids), row.frames) for row in rows if not row.dropped]
    assert kept == [(same(ids), frames) for ids, frames in theirs([path], **settings)]
    assert 25 < len(kept) < len(rows) - 2


@pytest.mark.parametrize("seed", range(4))
def test_a_straightened_line_is_within_the_doubt(tmp_path, seed):
    """A label that just fits in kraken has no error, and one of a frame more never passes."""
    spec = "[1,120,0,1 Mp120,8]"
    path = write_page(tmp_path / "p.xml", random.Random(seed), ["ab"] * 150, "page", level=False)
    rows = ours(path, model=spec)
    real = [frames for _, frames in theirs([path], spec)]
    errors = np.array([row.frames for row in rows if not row.dropped]) / real - 1
    print(f"median {np.median(abs(errors)):.3f}, worst {abs(errors).max():.3f}")
    assert np.median(abs(errors)) < 0.02
    kept = [row.line for row in rows if not row.dropped]
    lines = path.read_text().split("\n")
    for extra in (0, 1):
        changed = list(lines)
        for line, frames in zip(kept, real, strict=True):
            changed[line - 1] = lines[line - 1].replace("ab", "", lines[line - 1].count(">ab<") - 1)
            changed[line - 1] = changed[line - 1].replace(
                ">ab<", f">{('xy' * 999)[: frames + extra]}<"
            )
        path.write_text("\n".join(changed))
        samples = ctcaudit.check(path, model=spec).to_arrow().to_pylist()
        if extra:
            assert all({"too-few-frames", "may-not-fit"} & set(each["codes"]) for each in samples)
        else:
            assert not any("too-few-frames" in each["codes"] for each in samples)


def test_compiled_lines_are_exact_and_can_be_cleaned(tmp_path):
    from kraken.lib.arrow_dataset import build_binary_dataset

    rng = random.Random(2)
    page = write_page(tmp_path / "p.xml", rng, random_texts(rng, PARTS, 25, 120), "page", False)
    path, clean = tmp_path / "d.arrow", tmp_path / "clean.arrow"
    build_binary_dataset([str(page)], str(path), random_split=(0.8, 0.1, 0.1))
    real = [(pattern(ids), frames) for ids, frames in theirs([path], None, format_type="binary")]
    rows = ours(path, model="kraken")
    assert [(pattern(row.ids), row.frames) for row in rows if not row.dropped] == real
    ctcaudit.check(path, model="kraken", write_clean=clean)
    fitting = [(label, frames) for label, frames in real if sum(label) <= frames]
    again = theirs([clean], None, format_type="binary")
    assert [(pattern(ids), frames) for ids, frames in again] == fitting != real


def write_pairs(folder, rng):
    for number in range(20):
        image = Image.new("L", (rng.randint(60, 500), rng.randint(30, 90)), 255)
        ImageDraw.Draw(image).text((5, 5), "some text " * 9, font_size=rng.randint(10, 24))
        image.save(folder / f"{number:02}.png")
        (folder / f"{number:02}.gt.txt").write_text("ab" * 200 + "\n")
    return sorted(folder.glob("*.png"))


def test_box_lines_are_only_a_guess(tmp_path):
    images = write_pairs(tmp_path, random.Random(3))
    real = [frames for _, frames in theirs(images, format_type="path")]
    assert [row.frames for row in ours(tmp_path, model=SMALL)] != real
    assert set(ctcaudit.check(tmp_path, model=SMALL).summary["by_code"]) == {"may-not-fit"}
    for spec, linetype in (SMALL, "baselines"), (SMALL.replace("0,1 ", "0,3 "), None):
        real = [frames for _, frames in theirs(images, spec, format_type="path", linetype=linetype)]
        assert [
            row.frames for row in ours(tmp_path, model=spec, set={"linetype": linetype})
        ] == real


def test_display_order_stays_within_the_doubt():
    from kraken.lib.functional_im_transforms import text_reorder

    texts = random_texts(random.Random(5), [*HEBREW, *"ab12%()\u2067\u202e\u202c"], 3000, 8)
    shown = [pattern(list(map(ord, text_reorder(text.strip())))) for text in texts]
    for extra, codes in (0, {"too-few-frames"}), (-1, {"too-few-frames", "may-not-fit"}):
        sizes = [max(sum(each) + extra, 1) for each in shown]
        rows = [{"text": t, "width": w, "height": 1} for t, w in zip(texts, sizes, strict=True)]
        rows = [row for row, each in zip(rows, shown, strict=True) if each[0] > 1]
        samples = ctcaudit.check(rows, model="[1,0,0,1 Lbx2]").to_arrow().to_pylist()
        assert {bool(codes & set(each["codes"])) for each in samples} == {extra < 0}


def test_random_networks():
    from kraken.lib.dataset import ImageInputTransforms
    from kraken.lib.vgsl import TorchVGSLModel

    rng = random.Random(4)

    def layer():
        k, s, d = rng.randint(1, 6), rng.randint(1, 3), rng.randint(1, 2)
        return rng.choice(
            [
                *(
                    f"Cr3,{k},2",
                    f"Ct{{n{rng.getrandbits(30)}}}1,{k},2,1,{s}",
                    f"Clr1,{k},2,1,{s},1,{d}",
                ),
                *(f"Mp1,{s}", f"Mp1,{k},1,{s}", "Do0.1,2", "Do", "Gn1", "I"),
                f"(Cr1,3,2,1,{s} [Cr1,1,2 Cr1,5,2,1,{s}])",
            ]
        )

    for _ in range(150):
        size = rng.choice(["1,8,0,1", "1,8,0,3", "1,1,0,8", "1,8,900,1"])
        spec = f"[{size} {' '.join(layer() for _ in range(4))} S1(1x0)1,3 Lbx2 Gfx2]"
        network = TorchVGSLModel(vgsl=spec)
        _, channels, height, width = network.input
        w, h = rng.randint(600, 2000), rng.randint(5, 20)
        transform = ImageInputTransforms(1, height, width, channels, (16, 0), valid_norm=False)
        image = transform(Image.new("L", (w, h)))[None]
        with torch.no_grad():
            _, frames = network.nn(image, torch.tensor([image.shape[3]]))
        assert make_rule(spec).frames_of(w, h) == int(frames), spec
