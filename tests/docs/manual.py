"""Finds the code in the manual. It needs no framework, so every test environment can use it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
OTHER_PAGES = {name: ROOT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "bench/README.md")}


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def run_block(page, containing, **names):
    (block,) = [block for block in blocks(page) if containing in block]
    exec(compile(block, page, "exec"), names)
    return names
