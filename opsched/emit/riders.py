"""The C with which a core computes host tasks in slices, between the instructions of another."""

from collections.abc import Sequence

from opsched.emit.lines import block
from opsched.lower.ir import Kernel
from opsched.lower.plan import Company, Slicing

_UNIT = 256
"""A pace is a whole number of these parts of a cycle."""

_RIDERS = """
/* A host task. Each of its `depth` loops has a start, a stop and a stride in `loops`, and these cut
 * it into `slices` of about `cycles` each. */
typedef struct {{
  void (*run)(opsched_call *call, void *const *arrays, const int64_t *bounds);
  void *const *arrays;
  const int64_t *loops;
  int64_t depth, slices, cycles, done;
}} opsched_rider;

static OPSCHED_PER_CORE struct {{
  opsched_call *call;
  opsched_rider *next, *end;
  int64_t pace, credit;
}} opsched_riders;

static void opsched_slice(opsched_call *call, opsched_rider *rider) {{
  int64_t bounds[2 * {deepest}], rest = rider->done++;
  for (int64_t n = rider->depth; n--;) {{
    const int64_t start = rider->loops[3 * n], stop = rider->loops[3 * n + 1];
    const int64_t stride = rider->loops[3 * n + 2], count = (stop - start + stride - 1) / stride;
    bounds[2 * n] = start + rest % count * stride;
    bounds[2 * n + 1] = opsched_min(bounds[2 * n] + stride, stop);
    rest /= count;
  }}
  rider->run(call, rider->arrays, bounds);
}}

/* From now on, each cycle of an instruction gives the riders `pace` / {unit} cycles of the core. */
static void opsched_carry(opsched_call *call, opsched_rider *riders, int count, int64_t pace) {{
  opsched_riders.call = call, opsched_riders.pace = pace, opsched_riders.credit = 0;
  opsched_riders.next = riders, opsched_riders.end = riders + count;
}}

/* The driver calls this after each instruction. */
OPSCHED_INTERNAL void opsched_meanwhile(int64_t cycles) {{
  if (opsched_riders.next == opsched_riders.end) return;
  opsched_riders.credit += cycles * opsched_riders.pace;
  while (opsched_riders.credit > 0 && opsched_riders.next != opsched_riders.end) {{
    opsched_rider *rider = opsched_riders.next;
    opsched_slice(opsched_riders.call, rider);
    opsched_riders.credit -= rider->cycles * {unit};
    if (rider->done == rider->slices) opsched_riders.next++;
  }}
}}

static void opsched_finish(opsched_call *call, opsched_rider *rider) {{
  while (rider->done < rider->slices) opsched_slice(call, rider);
}}
"""


def rider_functions(kernels: Sequence[Kernel]) -> str:
    """For a program in which tasks of these kernels ride."""
    deepest = max((len(kernel.bounds) // 2 for kernel in kernels), default=0)
    return _RIDERS.format(deepest=deepest, unit=_UNIT) if kernels else ""


def slice_function(kernel: Kernel, symbol: str) -> str:
    """Calls the kernel `symbol` as a rider's `run`."""
    listed = ["call", "0", *(f"arrays[{n}]" for n in range(len(kernel.arguments)))]
    listed += [f"bounds[{n}]" for n in range(len(kernel.bounds))]
    parameters = "opsched_call *call, void *const *arrays, const int64_t *bounds"
    head = f"static void {symbol}__slice({parameters})"
    return "\n".join(block(head, [f"{symbol}({', '.join(listed)});"]))


def carried(
    at: int, company: Company, riders: Sequence[tuple[Kernel, str, Sequence[str]]], call: list[str]
) -> list[str]:
    """The `call` of the step at a position, with riders: each a task, its symbol and its arrays."""
    lines, rows = [], []
    for n, ((task, symbol, arrays), own) in enumerate(zip(riders, company.slicings, strict=True)):
        loops = f"opsched_loops{at + 1 + n}"
        lines.append(f"static const int64_t {loops}[] = {{{_loops(task, own)}}};")
        given = f"(void *[]){{{', '.join(f'(void *){array}' for array in arrays)}}}"
        counts = f"{len(own.strides)}, {own.count}, {own.cycles}, 0"
        rows.append(f"  {{{symbol}__slice, {given}, {loops}, {counts}}},")
    name, pace = f"opsched_riders{at}", round(company.pace * _UNIT)
    return [
        *lines,
        f"opsched_rider {name}[] = {{",
        *rows,
        "};",
        f"opsched_carry(call, {name}, {len(riders)}, {pace});",
        *call,
        f"opsched_carry(call, {name}, 0, 0);",
    ]


def finished(carrier: int, at: int) -> str:
    """Runs what is left of the rider at a position."""
    return f"opsched_finish(call, &opsched_riders{carrier}[{at - carrier - 1}]);"


def _loops(task: Kernel, slicing: Slicing) -> str:
    bounds = list(task.bounds.values())
    loops = zip(bounds[::2], bounds[1::2], slicing.strides, strict=True)
    return ", ".join(str(number) for loop in loops for number in loop)
