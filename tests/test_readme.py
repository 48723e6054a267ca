import re
import shutil

from tests.support import ROOT, SAMPLE_DATA, run_cli

README = (ROOT / "README.md").read_text("utf-8")
MAIN_COMMAND, TEST_COMMAND = re.findall(r"```sh\n(.*)\n```", README)


def test_the_output_shown_is_the_real_one():
    result = run_cli(*MAIN_COMMAND.partition("bin/ctcaudit ")[2].split(), cwd=ROOT)
    assert result.code == 1
    assert f"```text\n{result.stdout}```" in README


def test_ci_runs_the_test_command():
    assert TEST_COMMAND in (ROOT / ".ci" / "run").read_text().splitlines()


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "sample_data" / "README.md"]
    broken = []
    for page in pages:
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_tutorial_shows_what_is_printed(tmp_path):
    shutil.copytree(SAMPLE_DATA, tmp_path, dirs_exist_ok=True)
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    steps = re.findall(r"^\$ ctcaudit (.*)\n((?:[^$`].*\n)+)", page, re.MULTILINE)
    assert len(steps) == page.count("$ ctcaudit")
    for command, shown in steps:
        result = run_cli(*command.split(), cwd=tmp_path)
        printed = [line for line in result.stdout.splitlines() if line in shown.splitlines()]
        assert printed == shown.splitlines(), result.stdout
    assert result.code == 0
