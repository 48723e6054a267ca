import cmath
import random

import pytest
from PIL import Image

import ctcaudit
from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.toolkits import make_rule
from tests.manifests.support import kraken_file, page, write
from tests.support import run_cli
from tests.toolkits.support import abc, codes, drops, fits, line

LEVEL = "100,130 900,130", "100,100 900,100 900,140 100,140"  # 801 by 41 pixels: 297 frames


def text_line(baseline, polygon, text):
    shape = f'<Coords points="{polygon}"/><Baseline points="{baseline}"/>'
    return f"<TextLine>{shape}<TextEquiv><Unicode>{text}</Unicode></TextEquiv></TextLine>"


def check(folder, *lines, **options):
    Image.new("1", (2400, 2400), 1).save(folder / "p.png")
    path = write(folder / "p.xml", page(*(text_line(*each) for each in lines)))
    return ctcaudit.check(path, **{"model": "kraken", "ignore": "duplicate-input", **options})


def test_a_level_line_is_exact(tmp_path):
    report = check(tmp_path, (*LEVEL, abc(297)), (*LEVEL, abc(298)))
    assert (fits(report), codes(report)) == ([(297, 297), (298, 297)], ["too-few-frames"])


def test_a_line_keeps_its_frames_at_any_angle_and_with_any_number_of_points(tmp_path):
    rng, lines = random.Random(0), []
    for _ in range(40):
        turn = cmath.exp(1j * rng.uniform(-3.2, 3.2))
        baseline = [0, *sorted(rng.sample(range(100, 800, 100), rng.randint(0, 3))), 800]
        outline = [-45j, 800 - 45j, 800 + 15j, 15j]
        turned = [[1200 + 1200j + turn * point for point in each] for each in (baseline, outline)]
        lines.append([" ".join(f"{p.real:.0f},{p.imag:.0f}" for p in each) for each in turned])
    report = check(tmp_path, *((*each, "a line") for each in lines))
    assert [frames for _, frames in fits(report)] == pytest.approx([200] * 40, rel=0.06)
    assert codes(report) == []


def test_the_last_pixels_of_a_sloped_line_are_uncertain(tmp_path):
    sloped = "100,300 1860,674", "108,261 1868,635 1858,686 98,312"  # kraken gives 504 frames
    for length, found in (
        (460, []),
        (504, ["may-not-fit"]),
        (520, ["may-not-fit"]),
        (560, ["too-few-frames"]),
    ):
        assert codes(check(tmp_path, (*sloped, abc(length)))) == found


def test_a_hooked_baseline_is_only_a_guess(tmp_path):
    hooked = "100,130 900,130 900,120", LEVEL[1]
    assert codes(check(tmp_path, (*hooked, abc(600)), (*hooked, "a"))) == ["may-not-fit"]


@pytest.mark.parametrize(
    ("bad", "setting"),
    [
        ((*LEVEL, " \u200c"), "empty label"),
        (("", LEVEL[1], "a"), "baseline"),
        (("100.5,130 900,130", LEVEL[1], "a"), "baseline"),
        (("100,130 104,130", LEVEL[1], "a"), "baseline length"),
        ((LEVEL[0], "100,100 2400,100 900,140", "a"), "image bounds"),
        (("-1,130 900,130", LEVEL[1], "a"), "image bounds"),
    ],
)
def test_lines_that_it_cannot_cut_out_are_dropped(tmp_path, bad, setting):
    report = check(tmp_path, bad, (*LEVEL, "a"))
    assert (fits(report), drops(report)) == ([(1, 297)], {setting})


def test_only_sp_is_a_space_in_alto(tmp_path):
    words = '<String CONTENT="a"/><String CONTENT="b"/><SP/><String CONTENT="c"/><HYP CONTENT="-"/>'
    shape = f'<Shape><Polygon POINTS="{LEVEL[1].replace(",", " ")}"/></Shape>'
    path = write(
        tmp_path / "a.xml",
        f'<alto><TextLine BASELINE="{LEVEL[0]}">{shape}{words}</TextLine></alto>',
    )
    assert fits(ctcaudit.check(path, model="kraken")) == [(4, 297)]
    assert fits(ctcaudit.check(path, model="pylaia")) == [(6, 100)]


def test_box_lines_are_only_a_guess(tmp_path):
    Image.new("L", (100, 60)).save(image := tmp_path / "1.png")
    pairs = write(tmp_path / "1.gt.txt", abc(40))
    boxes = kraken_file(tmp_path / "b.arrow", [abc(40)], image.read_bytes(), "bbox")
    straight = kraken_file(tmp_path / "s.arrow", [abc(40)], image.read_bytes())
    for dataset in pairs, boxes:
        assert codes(ctcaudit.check(dataset, model="kraken")) == ["may-not-fit"]
    for dataset, options in (
        (straight, {"model": "kraken"}),
        (pairs, {"model": "kraken", "set": "linetype=baselines"}),
        (pairs, {"model": "[1,120,0,3 Mp8,8]"}),  # colour lines are not dewarped
    ):
        report = ctcaudit.check(dataset, **options)
        assert (fits(report), codes(report)) == ([(40, 29)], ["too-few-frames"])


def test_a_page_without_baselines_needs_the_linetype_bbox(tmp_path):
    boxes = "", LEVEL[1], abc(400)
    with pytest.raises(InputError, match=r"(?s)no baseline.*bbox"):
        check(tmp_path, boxes)
    assert codes(check(tmp_path, boxes, set="linetype=bbox")) == ["may-not-fit"]
    late = check(tmp_path, *[boxes] * 2000, (*LEVEL, abc(297)))
    assert (fits(late), drops(late)) == ([(297, 297)], {"baseline"})


def test_an_experiments_settings(tmp_path):
    settings = "spec: '[1,48,0,1 Mp2,2]', padding: 0, normalization: NFD"
    codec = "{e: [1], \"\\u0301\": [2], ch: [3], x: [4, 4], ' ': [5]}"
    model = write(tmp_path / "e.yml", f"train: {{{settings}, codec: {codec}}}")
    report = ctcaudit.check([line("\u00e9\u00a0chx?", 100)], model=model)
    assert fits(report) == [(7, 50)]
    assert [each.details["token"] for each in report.findings if each.code == "unknown-token"] == [
        "?"
    ]


def test_a_repeat_that_the_display_order_may_make():
    rows = [line("b2\u05d012", 5, 1), line("\u05d0 \u05d1 \u05d2", 5, 1)]
    [finding] = ctcaudit.check(rows, model="[1,0,0,1 Lbx2]").findings
    assert (finding.index, finding.code) == (0, "may-not-fit")


@pytest.mark.parametrize(
    ("spec", "frames"),
    [
        ("[1,48,0,1 Cr3,3,32 Do0.1,2 Mp2,2 S1(1x0)1,3 Lbx100 Do]", (300 + 32) // 2),
        ("[1,48,0,1 Cr{C_0}3,4,32,2,2 Gn{Gn_1}8 O{O_2}1c97]", (300 + 32) // 2),
        ("[1,48,0,1 Cr3,4,32 Mp2,3,2,2]", 165),
        ("[1,1,0,24 Lbx100]", 150 + 32),
        ("[1,48,200,1 (Mp2,2 [I Mp2,2])]", 100),
    ],
)
def test_networks(spec, frames):
    assert make_rule(spec).frames_of(300, 48) == frames


@pytest.mark.parametrize(
    ("model", "change", "words"),
    [
        ("[1,48,0,1 CTr3,3,32]", (), "'CTr3,3,32'"),
        ("[1,48,0,1 Lfxs32]", (), "'Lfxs32'"),
        ("[1,48,0,1 S2(2x0)2,3]", (), "S2"),
        ("[1,48,0,1 (Mp2,2]", (), "no layer"),
        ("[1,48,0,1 Mp2,2", (), "bracket open"),
        ("kraken", "arch=ppocrv6", "arch is 'ppocrv6'"),
        ("kraken", "load=a.mlmodel", "load is"),
        ("kraken", "legacy_polygons=true", "legacy_polygons is"),
        ("kraken", "codec={a: 1}", "codec is"),
    ],
)
def test_refusals(model, change, words):
    with pytest.raises(InputError, match=words):
        make_rule(model, overrides=change)


def test_any_string_gives_a_rule_or_a_message():
    rng, accepted = random.Random(0), 0
    parts = [
        *"[]() ,0",
        "Mp2,2",
        "Mp0,0",
        "Cr3,0,1",
        "Cr3,3,1",
        "Do",
        "{a}",
        "9" * 30,
        "O1c9",
        "Rx",
        "]",
    ]
    for _ in range(600):
        spec = (
            rng.choice(["[1,8,0,1 ", "1,0,0,1[", "[1,1,0,0"])
            + "".join(rng.choices(parts, k=3))
            + "]"
        )
        try:
            accepted += make_rule(spec).frames_of(300, 48) >= 0
        except InputError as error:
            assert error.hint
    assert accepted > 10


def test_the_preset_is_the_default_network():
    assert make_rule("kraken") == PRESETS["kraken"]


def test_plan_puts_a_width_into_the_network(tmp_path):
    check(tmp_path, (*LEVEL, abc(60)))
    flags = ("--model", "kraken", "--width", "400,800", "--json")
    best = run_cli("plan", tmp_path / "p.xml", *flags).json["recommended"]
    assert (best["name"], best["mean_frames"]) == ("kraken at width 800", 100)
    assert run_cli("check", tmp_path / "p.xml", *best["arguments"]).code == 0
