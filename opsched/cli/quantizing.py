"""The `quantize` command."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsched.cli.options import Function, Json, ModelFile, Shapes, Target, option
from opsched.cli.output import Report, check_destination, write_file
from opsched.errors import Error

if TYPE_CHECKING:
    from opsched.api.quantizing import QuantizedModule


def quantize(
    model: ModelFile,
    samples: Annotated[
        list[Path] | None,
        typer.Argument(metavar="SAMPLES", help=".npz or .npy files, pictures, or folders of them."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the quantized module."),
    ] = None,
    target: Target = None,
    scheme: Annotated[
        str | None,
        option(
            "NAME",
            "int8, int8-asymmetric, pow2, fixed-point, dynamic, float16, bfloat16, weights-int8 or "
            "weights-int4. The default suits the model and the target.",
        ),
    ] = None,
    per_tensor: Annotated[
        bool, typer.Option("--per-tensor", help="One scale for all of a layer's weights.")
    ] = False,
    method: Annotated[str, option("NAME", "minmax, percentile, kl or mse.")] = "mse",
    percentile: Annotated[float, option("P", "For that method.")] = 99.99,
    global_scale: Annotated[
        float | None, option("X", "Take every activation to be within X of 0, without samples.")
    ] = None,
    table: Annotated[Path | None, option("FILE", "Take the ranges and the skips from it.")] = None,
    save_table: Annotated[Path | None, option("FILE", "Write the ranges and the skips.")] = None,
    skip: Annotated[
        list[str] | None, option("LAYER", "Keep it float: a symid, a pattern or a position.")
    ] = None,
    goal: Annotated[
        float | None, option("COSINE", "Keep layers float until the outputs are this near.")
    ] = None,
    compare: Annotated[
        bool, typer.Option("--report", help="Compare each layer with float, on the samples.")
    ] = False,
    size: Annotated[str | None, option("H,W", "Of pictures, if the model leaves it open.")] = None,
    resize: Annotated[int | None, option("N", "A picture's shorter side, before a crop.")] = None,
    scale: Annotated[
        float | None,
        option("X", "A picture is (pixel * scale - mean) / std. The default is 1/255."),
    ] = None,
    mean: Annotated[str, option("R,G,B", "One number, or one for each channel.")] = "0",
    std: Annotated[str, option("R,G,B", "Likewise.")] = "1",
    bgr: Annotated[bool, typer.Option("--bgr", help="Reverse a picture's channels.")] = False,
    shape: Shapes = None,
    function: Function = None,
    as_json: Json = False,
) -> None:
    """Quantize a model for a target, calibrating it on samples."""
    import opsched
    from opsched.cli import model as models
    from opsched.cli.waiting import waiting
    from opsched.quant.pictures import Pictures
    from opsched.quant.samples import array_files

    request = models.Request(model, None, None, shape or (), function)
    given = samples or []
    read = [*request.files, *given, *([Path(target)] if target else [])]
    for path, others in ((output, [table] if table else []), (save_table, [])):
        if path is not None:
            check_destination(path, (), [*read, *others])
    if output and save_table and output.resolve() == save_table.resolve():
        raise Error(f"{output} cannot hold both the module and the table")
    if not (output or save_table or compare):
        raise Error("quantize has nothing to write\n  try: -o FILE, --save-table FILE or --report")
    options: dict[str, Any] = {"resize": resize, "bgr": bgr}
    options |= {"mean": _numbers(mean, "--mean", float), "std": _numbers(std, "--std", float)}
    options |= {} if scale is None else {"scale": scale}
    options |= {} if size is None else {"size": _numbers(size, "--size", int)}
    sources = [path if array_files(path) else Pictures(path, **options) for path in given]
    opened = models.open_model(request)
    mod = opened.module("quantizing")
    report = Report(as_json=as_json)
    with waiting("Quantizing"):
        q = opsched.quantize(
            mod,
            sources,
            target=target,
            scheme=scheme,
            per_channel=not per_tensor,
            method=method,
            percentile=percentile,
            global_scale=global_scale,
            table=table,
            skip=[int(item) if item.removeprefix("-").isdecimal() else item for item in skip or ()],
            goal=goal,
            function=function,
        )
        if compare:
            found = q.report(sources)
            report.add(str(found), report=asdict(found))
    _write(q, output, save_table, report)
    report.print()


def _numbers(text: str, name: str, kind: type[int | float]) -> Sequence[Any]:
    try:
        return tuple(map(kind, text.split(",")))
    except ValueError:
        raise Error(f"{name} takes numbers with commas between them, not {text!r}") from None


def _write(q: QuantizedModule, output: Path | None, table: Path | None, report: Report) -> None:
    counts = ", ".join(f"{n} {precision}" for precision, n in Counter(q.layers.values()).items())
    facts = {"scheme": q.scheme, "target": q.target.name, "layers": q.layers}
    report.add(f"scheme {q.scheme} for {q.target.name}; layers: {counts}", **facts)
    if table is not None:
        write_file(table, str(q.table).encode())
        report.add(f"wrote {table}", table=str(table))
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        q.save(output)
        report.add(f"wrote {output}", output=str(output))
