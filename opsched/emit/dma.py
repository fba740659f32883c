"""The C that gives arrays their addresses on a device that cannot take the host's pointers.

A function asks `opsched_dma_address` once for each array, and hands the results to its kernels.
"""

import math
from collections.abc import Callable, Iterable, Mapping

from opsched.dsl.index import ZERO, Index, Var, as_index, maximum
from opsched.dsl.tensor import Tensor
from opsched.emit.indices import c_index
from opsched.lower import ir
from opsched.lower.ir import Kernel
from opsched.lower.plan import ExternCall, FunctionPlan, item_bytes, item_of
from opsched.vdevice import DRAM, Instruction, VDevice

_MAPPING = """
/* The address at which the device sees an array. No other array of this call has been offered the
 * `bytes` from `vacant`, so a board that chooses its own mapping may put it there. */
uint64_t opsched_dma_address(const void *array, int64_t bytes, uint64_t vacant);

typedef struct {{ const void *array; int64_t bytes; uint64_t address; }} opsched_window;

static inline int32_t opsched_map(opsched_call *call, opsched_window *windows, int count) {{
  const int64_t start = INT64_C({start:#x}), stop = INT64_C({stop:#x}), align = {align};
  int64_t end = start;
#ifdef OPSCHED_STREAMED
  count = 0; /* the stream's loader has mapped them */
#endif
  for (opsched_window *w = windows; w < windows + count; w++) {{
    w->address = (uint64_t)((end + align - 1) / align * align);
    end = (int64_t)w->address + opsched_max(w->bytes, 1);
  }}
  if (end > stop)
    return opsched_fail(&call->error, "the arrays that the device reaches need %ld bytes, and its "
                        "DRAM addresses span only %ld", end - start, stop - start, 0, 0);
  for (opsched_window *w = windows; w < windows + count; w++) {{
    w->address = opsched_dma_address(w->array, w->bytes, w->address);
    const int64_t at = (int64_t)w->address;
    if (at < start || at > stop - w->bytes || at % {least_align})
      return opsched_fail(&call->error, "opsched_dma_address puts %ld bytes at address %ld, which "
                          "is outside {start:#x} to {stop:#x} or no multiple of {least_align}",
                          w->bytes, at, 0, 0);
    OPSCHED_MAPPED(w->array, w->bytes, w->address);
  }}
  return 0;
}}
"""


def mapping_function(device: VDevice, instructions: Iterable[Instruction]) -> str:
    """Part of the driver."""
    if not device.translates_addresses:
        return ""
    dram = device.vpes[0].dram_addresses
    least = math.lcm(*(o.align for i in instructions for o in i.operands if DRAM in o.memories))
    align = math.lcm(device.dram_alignment, least)
    return _MAPPING.format(start=dram.start, stop=dram.stop, align=align, least_align=least)


def translated(kernel: Kernel) -> list[Tensor | None]:
    """What a kernel takes a device's address of: some arguments, and None for its workspace."""
    if not kernel.device.translates_addresses:
        return []
    calls = (stmt for stmt in ir.statements(kernel.body) if isinstance(stmt, ir.Call))
    buffers = {ir.buffer_of(operand) for call in calls for operand in call.operands}
    own = buffers.difference(kernel.arguments.values())
    in_workspace = any(buffer.scope not in kernel.device.memories for buffer in own)
    arguments = [tensor for tensor, buffer in kernel.arguments.items() if buffer in buffers]
    return [*arguments, *[None] * in_workspace]


def windows(
    plan: FunctionPlan, name: Callable[[Tensor | Var], str]
) -> tuple[list[str], Mapping[object, list[str]]]:
    """The lines that map a function's arrays, and the addresses that each step is then given."""

    def text(index: Index) -> str:
        return c_index(index, name, plan.signature.facts)

    ends: dict[str, list[Index]] = {}
    addresses: dict[object, list[str]] = {step: [] for step in plan.steps}
    for kernel in (step for step in plan.steps if not isinstance(step, ExternCall)):
        for tensor in translated(kernel) if isinstance(kernel, Kernel) else kernel.translated:
            if tensor is None:
                array, start = "call->workspace", plan.scratch[kernel.vpe]
                size = kernel.shared
            else:
                size = tensor.bytes
                if tensor in plan.weights:
                    array, start = "call->weights", as_index(plan.weights[tensor])
                elif tensor in plan.items:
                    before = item_bytes(tensor) * item_of(kernel, tensor)
                    array, start = "call->workspace", plan.place_of(kernel, tensor) - before
                    size = before + item_bytes(tensor)
                elif tensor in plan.between:
                    array, start = "call->workspace", plan.between[tensor]
                else:
                    array, start = name(tensor), ZERO
            ends.setdefault(array, []).append(start + size)
            window = f"opsched_windows[{list(ends).index(array)}].address"
            addresses[kernel].append(window + f" + {text(start)}" * (start is not ZERO))
    if not ends:
        return [], addresses
    rows = [f"  {{{array}, {text(maximum(0, *own))}, 0}}," for array, own in ends.items()]
    call = f"if (opsched_map(call, opsched_windows, {len(ends)})) return 1;"
    return ["opsched_window opsched_windows[] = {", *rows, "};", call], addresses
