"""The lattice picture's text. Its cells and colours are tested through `explain`."""

import numpy as np
import pytest
from matplotlib import font_manager

from ctcaudit.ctc.alignment import earliest_frames, latest_frames, quickest_path
from ctcaudit.report.lattice import Lattice
from ctcaudit.report.writers.lattice_picture import draw

pytestmark = pytest.mark.filterwarnings("error")  # matplotlib warns when it draws a box


def picture(*tokens):
    ids = np.arange(len(tokens))
    band = earliest_frames(ids), latest_frames(ids, 8)
    return draw(Lattice(list(tokens), [False] * len(ids), 8, *band, quickest_path(ids)), "Title")


@pytest.mark.parametrize("letter", ["क", "ก", "语"])
def test_an_installed_font_draws_its_script(letter):
    fonts = map(font_manager.get_font, font_manager.findSystemFonts())
    if not any(font.get_char_index(ord(letter)) for font in fonts):
        pytest.skip("no installed font has this script")
    assert picture(letter) != picture(f"<U+{ord(letter):04X}>")


def test_without_a_font_a_letter_is_its_code_point(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert picture("क") == picture("<U+0915>")


def test_dollar_signs_are_not_read_as_a_formula():
    assert picture("$a$") != picture("${a}$")
