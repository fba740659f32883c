"""The code in the manual runs and prints what the pages say, and their links lead somewhere.

A block marked `output` is what the Python block before it prints. `pytest --update-golden` rewrites
those, and the pictures in docs/pictures.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from opsched.vdevice import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("tutorials/*.ipynb"), key=lambda path: int(path.name.split("_")[0]))
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text output\n(.*?)```)?", re.DOTALL)

QUICK = {
    *("README", "automatic", "boards", "cim", "devices", "dsl", "extending", "running"),
    *("layers", "offloading", "onnx", "operators", "outside-compilers", "scheduling", "tflite"),
    "vpes",
}
"""Every other page is in the slow tier."""

PROGRAMS = {"rtl": "iverilog"}
"""What a page needs besides a C compiler."""


def text_of(page):
    """Of a notebook, its prose."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".md":
        return text
    cells = json.loads(text)["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def prose_of(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def links_of(page):
    links = re.findall(r'\]\(([^)\s]+)\)|<img src="([^"]+)"', re.sub("`.*?`", "", prose_of(page)))
    return [link or picture for link, picture in links if "://" not in link + picture]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a page's blocks in an empty folder, and gives what each prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def blocks(page):
        text, names, printed = text_of(page), {}, []
        for example in EXAMPLE.finditer(text):
            lines_before = "\n" * text.count("\n", 0, example.start(1))
            exec(compile(lines_before + example[1], page, "exec"), names)
            printed.append((example, capsys.readouterr().out))
        return printed

    return blocks


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=() if page.stem in QUICK else pytest.mark.slow)
        for page in PAGES
        if "```python" in text_of(page)
    ],
)
def test_examples_run_and_print_what_the_page_shows(page, run, request, tmp_path):
    if page.stem in PROGRAMS and not shutil.which(PROGRAMS[page.stem]):
        pytest.skip(f"needs {PROGRAMS[page.stem]}")
    text = shown = text_of(page)
    printed = run(page)
    assert len(printed) == text.count("```python")
    assert sum(example[2] is not None for example, _ in printed) == text.count("```text output")
    for example, output in reversed(printed):
        if example[2] is not None:
            text = text[: example.start(2)] + output + text[example.end(2) :]
    drawn = {
        page.parent / link: tmp_path / Path(link).name
        for link in links_of(page)
        if link.endswith(".svg")
    }
    if request.config.getoption("--update-golden"):
        if text != shown:
            page.write_text(shown := text, encoding="utf-8")
        for committed, fresh in drawn.items():
            shutil.copyfile(fresh, committed)
    assert text == shown, "if intended, run pytest --update-golden"
    for committed, fresh in drawn.items():
        assert labels(committed) == labels(fresh), "if intended, run pytest --update-golden"


def labels(picture):
    """Not their places, which depend on the machine's fonts."""
    return re.findall(r">([^<]+)</text>", picture.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", [*PAGES, *NOTEBOOKS], ids=lambda page: page.stem)
def test_links_resolve(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page_and_notebook():
    listed = {ROOT / link.partition("#")[0] for link in links_of(PAGES[0])}
    assert {*PAGES[1:], *NOTEBOOKS} - listed == set()


@pytest.mark.parametrize("number", range(len(NOTEBOOKS)))
def test_each_notebook_has_its_number_a_picture_and_a_way_on(number):
    cells = json.loads(NOTEBOOKS[number].read_text(encoding="utf-8"))["cells"]
    assert "".join(cells[0]["source"]).startswith(f"# {number + 1}. ")
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    assert any("image/svg+xml" in output.get("data", ()) for output in outputs)
    following = NOTEBOOKS[number + 1].name if NOTEBOOKS[number + 1 :] else "../README.md"
    assert f"]({following}" in "".join(cells[-1]["source"])
