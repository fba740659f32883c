"""The code in the manual runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/dsl.md",
        "docs/layers.md",
        "docs/onnx.md",
        "docs/tflite.md",
        pytest.param("docs/quantization.md", marks=pytest.mark.slow),
        "docs/outside-compilers.md",
        "docs/operators.md",
        "docs/scheduling.md",
        "docs/extending.md",
        "docs/cim.md",
        "docs/boards.md",
        "docs/offloading.md",
        "docs/vpes.md",
        pytest.param("docs/workloads.md", marks=pytest.mark.slow),
        pytest.param("docs/across-blocks.md", marks=pytest.mark.slow),
        pytest.param("docs/sweeps.md", marks=pytest.mark.slow),
        pytest.param("docs/tuning.md", marks=pytest.mark.slow),
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {})
