"""The arguments and options that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
MODEL = typer.Argument(
    metavar="MODEL",
    help="An ONNX or TFLite file, a saved module, a Python file with one, or workload:NAME.",
)
ModelFile = Annotated[str, MODEL]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT", help=".npy files in order, NAME=FILE.npy, or a .npz file of them."
    ),
]
MoreInputs = Annotated[
    list[str] | None, typer.Option("--input", "-i", metavar="INPUT", help="The same as an INPUT.")
]
Target = Annotated[
    str | None, typer.Option(metavar="DEVICE", help="A name or a file, as in `opsched devices`.")
]
Schedule = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Replay this script of steps on the module.")
]
Tuning = Annotated[
    Path | None, typer.Option(metavar="STORE", help="Use what `opsched optimize --store` found.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help="Fix a size (batch=1), bound it (tokens=1..512), or shape an input (x=1,3,8,8).",
    ),
]
Function = Annotated[
    str | None, typer.Option(metavar="NAME", help="The function to use, if not the first.")
]
Threads = Annotated[int | None, typer.Option(metavar="N", help="The default is every CPU.")]
Winograd = Annotated[bool, typer.Option(help="Lets convolutions multiply less, and round more.")]
Check = Annotated[
    bool,
    typer.Option(
        "--check", help="Compare each op-block with the reference; exit 1 if one differs."
    ),
]
