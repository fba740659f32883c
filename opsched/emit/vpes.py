"""The C that shares out a function's steps among vPEs, with a signal and a wait between them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby

from opsched.emit.lines import block
from opsched.lower.plan import FunctionPlan

SIGNALS = """
/* signals[n] counts the steps of the function up to the last that vPE n has signalled. */
#define OPSCHED_EVERY_VPE (-1)

#ifdef OPSCHED_SIMULATED
void opsched_signal(int32_t *signals, int32_t vpe, int32_t steps);
int32_t opsched_await(opsched_call *call, int32_t *signals, int32_t vpe, int32_t steps);
#else
__attribute__((unused)) static void opsched_signal(int32_t *signals, int32_t vpe, int32_t steps) {
  __atomic_store_n(&signals[vpe], steps, __ATOMIC_RELEASE);
}

/* Gives up if the call has failed, since the signal may then never come. */
__attribute__((unused)) static int32_t opsched_await(opsched_call *call, int32_t *signals,
                                                     int32_t vpe, int32_t steps) {
  while (__atomic_load_n(&signals[vpe], __ATOMIC_ACQUIRE) < steps)
    if (__atomic_load_n(&call->error.format, __ATOMIC_RELAXED)) return 1;
  return 0;
}
#endif

/* Each of the `waits` is a vPE and its steps. */
__attribute__((unused)) static int32_t opsched_await_all(opsched_call *call, int32_t *signals,
                                                         const int32_t (*waits)[2], int count) {
  int32_t failed = 0;
  for (int32_t n = 0; n < count && !failed; n++)
    failed = opsched_await(call, signals, waits[n][0], waits[n][1]);
  return failed;
}
"""

BARRIER = """
/* A barrier of the `count` vPEs in `all`. One core that stands in for every vPE needs none. */
static int32_t opsched_barrier(opsched_call *call, int32_t *signals, int32_t vpe, int32_t steps,
                               const int32_t *all, int32_t count) {
#ifdef OPSCHED_SIMULATED
  (void)vpe, (void)all, (void)count;
  return opsched_await(call, signals, OPSCHED_EVERY_VPE, steps);
#else
  if (vpe == OPSCHED_EVERY_VPE) return 0;
  opsched_signal(signals, vpe, steps);
  for (int32_t n = 0; n < count; n++)
    if (opsched_await(call, signals, all[n], steps)) return 1;
  return 0;
#endif
}
"""

OWN_NAMES = ("vpe", "signals")


def vpe_symbol(symbol: str, vpe: int) -> str:
    return f"{symbol}_run_vpe{vpe}"


def shared_out(
    plan: FunctionPlan, steps: Sequence[Sequence[str]], begin: Callable[[int], str]
) -> list[str]:
    """The lines of each step, for the vPE that the variable `vpe` names or for every one."""
    awaited = {source for sources in plan.waits for source in sources}
    every = ", ".join(map(str, plan.scratch))
    lines = [f"static const int32_t opsched_vpes[] = {{{every}}};"] * bool(plan.barriers)
    waves = [0, *accumulate(n in plan.barriers for n in range(len(steps)))]
    for (vpe, _), positions in groupby(range(len(steps)), lambda n: (plan.steps[n].vpe, waves[n])):
        # One thread may stand in for every vPE, so the driver forgets what it knew of the last.
        inner = [f"OPSCHED_VPE({vpe});", begin(vpe)]
        for n in positions:
            inner += [*_waits(plan, n), *steps[n]]
            inner += [f"opsched_signal(signals, {vpe}, {n + 1});"] * (n in awaited)
        lines += block(f"if (vpe == {vpe} || vpe == OPSCHED_EVERY_VPE)", inner)
        if n in plan.barriers:
            given = f"{n + 1}, opsched_vpes, {len(plan.scratch)}"
            lines.append(f"if (opsched_barrier(call, signals, vpe, {given})) return 1;")
    return lines


def _waits(plan: FunctionPlan, n: int) -> list[str]:
    """C compilers take far less time for a table than for a call for each of its rows."""
    signals = [f"{plan.steps[source].vpe}, {source + 1}" for source in plan.waits[n]]
    if len(signals) < 2:
        return [f"if (opsched_await(call, signals, {signal})) return 1;" for signal in signals]
    rows = ", ".join(f"{{{signal}}}" for signal in signals)
    return [
        f"static const int32_t opsched_waits{n}[][2] = {{{rows}}};",
        f"if (opsched_await_all(call, signals, opsched_waits{n}, {len(signals)})) return 1;",
    ]


def entry_points(
    plan: FunctionPlan, symbol: str, arrays: Mapping[str, str], lines: Sequence[str], inner: str
) -> list[str]:
    """`lines` become the function `inner`. `arrays` has each argument's declaration, by name."""
    declared = ", ".join(arrays.values())

    def run(vpe: object) -> str:
        return f"return {inner}(call, {vpe}, signals, {', '.join(arrays)});"

    head = f"static int32_t {inner}(opsched_call *call, int32_t vpe, int32_t *signals, {declared})"
    # It only calls, and optimising thousands of calls is slow.
    functions = block(f"OPSCHED_UNOPTIMISED {head}", lines)
    for vpe in plan.scratch:
        head = (
            f"int32_t {vpe_symbol(symbol, vpe)}(opsched_call *call, int32_t *signals, {declared})"
        )
        functions += ["", *block(head, [run(vpe)])]
    in_order = [
        f"int32_t signals[{max(plan.scratch) + 1}] = {{0}};",
        "#ifndef OPSCHED_SIMULATED",
        "call->resident = 0; /* this core's memories stand in for those of every vPE */",
        "#endif",
        run("OPSCHED_EVERY_VPE"),
    ]
    return [
        *functions,
        "",
        *block(f"int32_t {symbol}_run(opsched_call *call, {declared})", in_order),
    ]
