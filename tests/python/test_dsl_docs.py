"""The code in the DSL's pages runs as it is printed."""

import re
from pathlib import Path

import pytest
import tilecast as tc

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_CACHE_DIR", str(tmp_path))

    def run(page):
        names = {}
        for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
            exec(block, names)  # noqa: S102
        return names

    return run


def test_the_reference(run_page):
    names = run_page("dsl.md")
    tc.unregister_op("com.example", "Snake")
    assert (names["total"].numpy() == 2).all() and names["batch"].shape == (8, 3, 224, 224)


def test_the_tutorial(run_page, capsys):
    run_page("dsl-tutorial.md")
    printed = capsys.readouterr().out
    for shown in re.findall(r"```text\n(.*?)\n", (DOCS / "dsl-tutorial.md").read_text()):
        assert shown in printed
