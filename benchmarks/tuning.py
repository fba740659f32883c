"""What search gains over the default schedules, on the built-in workloads.

python benchmarks/tuning.py [--only matmul ...] [--target cpu cim rocc8] [--budget 48] [--choices]

On a CPU the objective is latency, and the winner is timed once more here. On an accelerator it is
latency and energy alike, which are modelled.
"""

import argparse
from statistics import geometric_mean

from race import race

import opsched
from opsched import workloads

NOISE = 0.97
"""Two runs of one kernel on a CPU differ by about this much."""


def gains(name, target, options):
    """The result, and how many times less time and energy the winner takes."""
    mod = workloads.get(name, target)
    if mod.target.is_accelerator:
        result = opsched.optimize(mod, ["latency", "energy"], budget=options.budget)
        default, tuned = mod.estimate(), result.module.estimate()
        return result, default.cycles / tuned.cycles, default.energy_pj / tuned.energy_pj
    result, inputs = opsched.optimize(mod, budget=options.budget), workloads.sample(name)
    first, second = mod.compile(), result.module.compile()
    default, tuned = race(lambda: first.run(inputs), lambda: second.run(inputs))
    return result, default / tuned, 1


def table(target, options):
    """Returns whether no winner is worse than the default."""
    print(f"\n{target}\n\n| workload | latency | energy | seconds of search |\n|{' --- |' * 4}")
    names = [n for n in options.only if target != "cpu" or not workloads.timing_only(n)]
    rows = []
    for name in names:
        result, *own = gains(name, target, options)
        rows.append(own)
        print(f"| {name} | {own[0]:.3f} | {own[1]:.3f} | {result.seconds:.0f} |", flush=True)
        for block in result.blocks if options.choices else ():
            if block.choices:
                print(f"    {block.before.latency / block.after.latency:.3f} {block.choices}")
    means = " | ".join(f"{geometric_mean(column):.3f}" for column in zip(*rows, strict=True))
    print(f"| geometric mean | {means} | |")
    return min(map(min, rows)) >= (NOISE if target == "cpu" else 1)


def main():
    parser, every = argparse.ArgumentParser(description=__doc__), workloads.names()
    parser.add_argument("--only", nargs="+", default=every, choices=every, metavar="WORKLOAD")
    parser.add_argument("--target", nargs="+", default=["cpu", "cim", "rocc8"], metavar="DEVICE")
    parser.add_argument("--budget", type=int, default=48)
    parser.add_argument("--choices", action="store_true", help="print what was chosen")
    options = parser.parse_args()
    met = [table(target, options) for target in options.target]
    print(f"\n{'ok    ' if all(met) else 'MISSED'}  never worse than the default")
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
