"""Writes the Python that rebuilds a search's winner, and the definitions that it starts from."""

import os
from pathlib import Path

from opsched import vdevice
from opsched.api.module import Module
from opsched.graph.named_devices import is_given_by_name, plain_parameters
from opsched.lower.plan import ExternCall
from opsched.runtime.atomic import Pieces, taking_turns, write_together
from opsched.schedule.refusal import quoted, variable
from opsched.tune import pickling
from opsched.tune.search.results import Optimization
from opsched.vdevice.registry import changed_parameters, installed

Workload = tuple[str, dict[str, int]]
"""The name and the sizes of a built-in one."""

_HEAD = '''\
"""Rebuilds what opsched's search found. It defines `mod`, and its steps may be edited."""

'''


def definitions_beside(script: Path) -> Path:
    return script.with_suffix(".definitions")


def write_script(result: Optimization, path: Path, workload: Workload | None = None) -> list[Path]:
    """Returns the files that it wrote. A `workload` is generated again, and so is not saved.

    Definitions are saved as data. Those that hold Python or C of the user's are pickled.
    """
    module, beside = result.module, definitions_beside(path)
    target, instructions = _by_name(module.target), _own_instructions(module)
    found = f"Path(__file__).with_name({quoted(beside.name)})"
    externs = (isinstance(b, ExternCall) for f in module._functions.values() for b in f.blocks)
    files: dict[Path, Pieces] = {}
    if target is None or instructions or any(externs):
        files[beside] = [pickling.dumps((module.retarget(module.target), instructions))]
        lines = ["from pathlib import Path", "", "from opsched.tune import pickling", ""]
        lines += [f"definitions = {found}", "mod, own = pickling.loads(definitions.read_bytes())"]
        lines += [f"{name} = own[{quoted(name)}]" for name in instructions]
    elif workload is not None:
        sizes = "".join(f", {name}={value}" for name, value in workload[1].items())
        lines = ["import opsched", "", f"target = {target}"]
        lines.append(f"mod = opsched.workloads.get({quoted(workload[0])}, target{sizes})")
    else:
        files[beside] = module._file()
        lines = ["from pathlib import Path", "", "import opsched", "", f"target = {target}"]
        lines.append(f"mod = opsched.load_module({found}, target=target)")
    steps = result.script() or "# Nothing was better than the automatic schedules.\n"
    text, real = (_HEAD + "\n".join([*lines, "", steps])).encode(), Path(os.path.realpath(path))
    # The earlier script goes first and the new one comes last, so neither meets other definitions.
    with taking_turns(path.parent):
        earlier = [real] if files and real.is_file() else []
        write_together({**files, real: [text]}, replacing=earlier)
    return [path, *files]


def _by_name(device: vdevice.VDevice) -> str | None:
    """The call that gives this device in any process, if there is one."""
    changed = plain_parameters(changed_parameters(device))
    if device.name not in installed() or not is_given_by_name(device, changed):
        return None
    given = "".join(f", {name}={value!r}" for name, value in changed.items())
    return f"opsched.vdevice.get({quoted(device.name)}{given})"


def _own_instructions(module: Module) -> dict[str, vdevice.Instruction]:
    """Those that steps name and the target lacks, by the variables that a script has for them."""
    return {
        variable(value.name): value
        for grouping in module._groupings.values()
        for handle in grouping.handles.values()
        for step in handle.state.steps
        for value in (*step.arguments, *step.keywords.values())
        if isinstance(value, vdevice.Instruction)
        and handle.state.device.instructions.get(value.name) is not value
    }
