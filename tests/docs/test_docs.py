"""The manual's Python, commands and C++ run as they are printed, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest
import stand_ins
import tilecast as tc
from pages import PAGES, ROOT, blocks, commands, run_python

PROJECT = """
cmake_minimum_required(VERSION 4.4)
project(manual LANGUAGES CXX)
find_package(tilecast REQUIRED)
add_executable(manual manual.cpp)
target_link_libraries(manual PRIVATE tilecast::tilecast)
"""


def each_page(has):
    pages = [page for page in PAGES if has(page)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


@pytest.fixture
def _among_stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILECAST_CACHE_DIR", str(tmp_path))
    stand_ins.write_files(tmp_path)


def shell(command):
    result = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"


@each_page(lambda page: blocks(page, "python") and page.stem != "pytorch")  # See tests/torch.
def test_python(page, _among_stand_ins, capsys):
    if page.stem == "cuda" and not tc.is_available("cuda"):
        pytest.skip("`make test-cuda` runs it")
    names = run_python(page, stand_ins.variables())
    if page.stem == "dsl":
        tc.unregister_op("com.example", "Snake")
        assert (names["total"].numpy() == 2).all() and names["batch"].shape == (8, 3, 224, 224)
    if page.stem == "dsl-tutorial":
        printed = capsys.readouterr().out
        assert all(shown.splitlines()[0] in printed for _, shown in blocks(page, "text"))


@each_page(commands)
def test_commands(page, _among_stand_ins):
    for command in commands(page):
        shell(command)


def test_cpp_against_the_installed_library(_among_stand_ins):
    """One program holds all pages. A plugin stands at its top level, and the rest is called."""
    top, calls = [f'#include "{ROOT}/tests/docs/given.h"'], []
    for page in PAGES:
        for line, code in blocks(page, "cpp"):
            include = re.compile("^#include .*", re.MULTILINE)
            top += include.findall(code)
            code = f'#line {line} "{page}"\n{include.sub("", code)}'
            if "TILECAST_PLUGIN" not in code:
                scope = "given::" + page.stem.replace("-", "_")
                code = f"namespace {scope} {{ void line_{line}() {{\n{code} }} }}"
                calls.append(f"{scope}::line_{line}();")
            top.append(code)
    assert calls
    Path("manual.cpp").write_text("\n".join([*top, "int main() {", *calls, "}"]))
    Path("CMakeLists.txt").write_text(PROJECT)
    shell(f"cmake --install {Path(tc.__file__).parents[2]} --prefix prefix")
    shell("cmake -S . -B build -DCMAKE_PREFIX_PATH=$PWD/prefix && cmake --build build")
    shell("build/manual")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page(bool)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
