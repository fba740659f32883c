"""Writes a search's result in the form that a file's suffix asks for."""

import json
from pathlib import Path

from opsched.errors import Error, UnsupportedError
from opsched.runtime.atomic import write_atomically
from opsched.tune.outputs.facts import result_facts
from opsched.tune.outputs.report import report_page
from opsched.tune.outputs.script import Workload, write_script
from opsched.tune.search.results import Optimization

SCRIPT, JSON, PAGES = ".py", ".json", (".html", ".htm")


def save_result(
    result: Optimization, path: Path, title: str | None = None, workload: Workload | None = None
) -> list[Path]:
    """Returns the files that it wrote."""
    kind = path.suffix.lower()
    if kind not in (SCRIPT, JSON, *PAGES):
        raise UnsupportedError(
            f"cannot save a search's result to {path}: it must end in .py, .json or .html\n"
            "  try: result.module.compile().save(path), for the compiled winner"
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == SCRIPT:
            return write_script(result, path, workload)
        is_page = kind in PAGES
        text = report_page(result, title) if is_page else json.dumps(result_facts(result), indent=2)
        write_atomically(path, [f"{text}\n".encode()])
    except OSError as error:
        raise Error(f"cannot save to {path}: {error.strerror}") from None
    return [path]
