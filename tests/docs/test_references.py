"""The manual's links, paths and commands lead somewhere."""

import re
import shlex

import pytest

from shmloader.cli._arguments import parse
from tests.docs.manual import OTHER_PAGES, PAGES, ROOT, blocks

ALL_PAGES = PAGES | OTHER_PAGES
every_page = pytest.mark.parametrize("page", ALL_PAGES)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_and_paths_exist(page):
    path = ALL_PAGES[page]
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", path.read_text()):
        target = path.parent / name if name else path
        assert target.exists()
        assert not anchor or anchor in anchors(target)
    for name in re.findall(
        r"\b(?:shmloader|tests|examples|csrc|bench|scripts)/[\w/-]+\.\w+", path.read_text()
    ):
        assert (ROOT / name).exists()


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == ["README.md"]


def test_the_manual_stays_short():
    assert sum(len(path.read_text().split()) for path in PAGES.values()) <= 14_000


def test_make_targets_exist():
    rules = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("make/*.mk")])
    manual = "".join(path.read_text() for path in ALL_PAGES.values())
    named = set(re.findall(r"(?:^|`)make ([a-z][\w.-]*)", manual, re.M))
    assert {"demo", "test"} <= named <= set(re.findall(r"^([\w.-]+):", rules, re.M))


def test_the_command_lines_parse():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("shmloader ")]
    assert commands
    for _, *arguments in commands:
        assert parse(arguments).command == arguments[0]
