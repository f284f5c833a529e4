import re

import pytest
from support.manual import PAGES, ROOT, examples, run_examples
from support.sweeps import long

from spill.cli.commands import spill

# Each line of a shell example starts a process.
RUNNABLE = [
    (page, language) if language == "python" or page.name == "README.md" else long(page, language)
    for page in PAGES
    for language in ("python", "sh")
    if examples(page, language)
]


@pytest.mark.parametrize(("page", "language"), RUNNABLE, ids=lambda value: getattr(value, "name", value))
def test_a_pages_examples_run_in_order(page, language, tmp_path):
    finished = "print('the end')" if language == "python" else "echo 'the end'"
    assert run_examples("\n".join([*examples(page, language), finished]), language, tmp_path).endswith("the end\n")


def test_the_readme_shows_what_inspect_prints(tmp_path):
    (shown,) = examples(ROOT / "README.md", "console")
    command, _, output = shown.partition("\n")
    assert run_examples(command.removeprefix("$ "), "sh", tmp_path) == output


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_the_readme_lists_the_page(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_row_of_a_table_is_wrapped(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    assert re.findall(r"(?m)^ *\|.*[^|\n]$", prose) == []


def test_the_reference_names_every_command_and_flag():
    reference = (ROOT / "docs" / "commands.md").read_text()
    for name, command in spill.commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag.startswith("--")]
        assert [word for word in (f"spill {name}", *flags) if word not in reference] == []
