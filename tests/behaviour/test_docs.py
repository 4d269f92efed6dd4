"""Each page's Python samples run in order, and print what their comments say."""

import re

import pytest

from tests.support.processes import REPOSITORY, run_script

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for kind, code in found if kind == language]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_samples(page, tmp_path):
    source = "\n".join(blocks(page, "python"))
    printed = run_script(source, tmp_path).stdout.splitlines()
    assert printed
    promised = re.findall(r"^print\(.*\n# (.*)", source, re.MULTILINE)
    if page.name == "README.md":
        promised = blocks(page, "")[0].splitlines()[1:]
    assert [line for line in promised if line not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
