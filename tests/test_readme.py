import re

from tests.report import generated_pages
from tests.support import ROOT, run_cli

README = (ROOT / "README.md").read_text("utf-8")
MAIN_COMMAND, TEST_COMMAND = re.findall(r"```sh\n(.*)\n```", README)


def test_the_output_shown_is_the_real_one():
    [main_output] = re.findall(r"```text\n(.*?)```", README, re.DOTALL)
    sessions = re.findall(r"\$ ctcaudit (check .*?)\n(.*?)```", README, re.DOTALL)
    for command, shown in [(MAIN_COMMAND.partition("bin/ctcaudit ")[2], main_output), *sessions]:
        result = run_cli(*command.split(), cwd=ROOT)
        assert result.code == 1
        assert all(part in result.stdout for part in shown.split("...\n")), result.stdout


def test_ci_runs_the_test_command():
    assert TEST_COMMAND in (ROOT / ".ci" / "run").read_text().splitlines()


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "sample_data" / "README.md"]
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


def test_the_generated_pages_are_current():
    for path, make in generated_pages.PAGES.items():
        assert path.read_text("utf-8") == make(), generated_pages.__doc__
