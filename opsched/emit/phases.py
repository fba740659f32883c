"""The C that runs a function's steps side by side on a CPU's threads."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from opsched.emit.lines import block, indented
from opsched.emit.toolchain import support_files
from opsched.emit.unit import Unit
from opsched.lower.plan import FunctionPlan

Spelling = Callable[[int, Callable[[str], str]], list[str]]
"""The lines of the step at a position. It passes each of its pointers through the function."""


def phases_of(plan: FunctionPlan) -> Iterator[range]:
    """The steps between barriers."""
    ends = sorted({0, *(n + 1 for n in plan.barriers), len(plan.steps)})
    return (range(start, stop) for start, stop in pairwise(ends))


def is_shared(plan: FunctionPlan, phase: range) -> bool:
    return len({plan.steps[n].vpe for n in phase}) > 1


def runner(plans: Iterable[FunctionPlan]) -> str:
    """The C that `side_by_side` relies on, if any of these plans of a CPU needs it."""
    needed = any(is_shared(plan, phase) for plan in plans for phase in phases_of(plan))
    return "".join(support_files(*["opsched_tasks.h"] * needed).values())


def side_by_side(
    plan: FunctionPlan, phase: range, symbol: str, spell: Spelling, unit: Unit
) -> list[str]:
    """The lines that run a phase. Its tables and the function for its tasks join the unit."""
    name, arrays = f"{symbol}__tasks{phase.start}", dict[str, int]()

    def array(pointer: str) -> str:
        return f"arrays[{arrays.setdefault(pointer, len(arrays))}]"

    cases = []
    for task, n in enumerate(phase):
        cases += [f"case {task}:", *indented(spell(n, array)), "  break;"]
    head = f"static void {name}(opsched_call *call, void *const *arrays, int32_t task)"
    lanes = {vpe: n for n, vpe in enumerate(sorted({plan.steps[n].vpe for n in phase}))}
    starts, rows, waits = [len(phase)] * len(lanes), [], list[int]()
    for n in reversed(phase):
        lane = lanes[plan.steps[n].vpe]
        rows.append(f"  {{{lane}, {starts[lane]}, {len(waits)}, {len(plan.waits[n])}}},")
        waits += [source - phase.start for source in plan.waits[n]]
        starts[lane] = n - phase.start
    counts = f"{len(phase)}, {len(lanes)}, {phase.start}"
    tables = [
        f"static const opsched_planned {name}_order[] = {{",
        *reversed(rows),
        "};",
        f"static const int32_t {name}_waits[] = {{{', '.join(map(str, waits or [0]))}}};",
        f"static const int32_t {name}_starts[] = {{{', '.join(map(str, starts))}}};",
        f"static const opsched_tasks {name}_plan = {{",
        f"  {name}, {name}_order, {name}_waits, {name}_starts, {counts}",
        "};",
    ]
    function = block(f"OPSCHED_UNOPTIMISED {head}", block("switch (task)", cases))
    unit.functions += ["\n".join(function), "\n".join(tables)]
    unit.parallel = True
    return block(
        "",
        [
            "void *const opsched_arrays[] = {",
            *(f"  (void *)({pointer})," for pointer in arrays),
            "};",
            f"opsched_lane opsched_own_lanes[{len(lanes)}];",
            f"if (opsched_side_by_side(call, &{name}_plan, opsched_arrays, opsched_own_lanes))",
            "  return 1;",
        ],
    )
