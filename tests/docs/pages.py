"""Finds the manual's pages and their blocks of code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """Each with the number of its first line."""
    text = page.read_text()
    found = re.finditer(rf"^```(?:{language})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(text.count("\n", 0, block.start(1)) + 1, block[1]) for block in found]


def run_python(page, given):
    """Runs the page's blocks in order as one program, and returns its variables."""
    names = dict(given)
    for line, code in blocks(page, "python"):
        exec(compile("\n" * (line - 1) + code, page, "exec"), names)  # noqa: S102
    return names


def commands(page):
    """Those that call tilecast or the compiler. Others install, test or benchmark."""
    lines = "".join(code for _, code in blocks(page, "sh|console")).replace("\\\n", "")
    return re.findall(r"^(?:\$ )?((?:tilecast|c\+\+) .*)", lines, re.MULTILINE)
