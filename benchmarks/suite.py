"""The built-in workloads on the simulated accelerators: the plain schedule against the default.

python benchmarks/suite.py [--only matmul gpt-layer ...] [--target cim ...]

Cycles and energy are modelled, and include the host's work.
"""

import argparse
from statistics import geometric_mean

import opsched
from opsched import workloads

TARGETS = ["cim", "rocc8"]
LEAST_GAIN = 2
"""In latency and in energy, as the geometric mean over the whole suite."""


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(name, target):
    """Prints its row, and returns how many times fewer cycles and pJ the default takes."""
    mod = workloads.get(name, target)
    plain, default = mod.plain().estimate(), mod.estimate()
    gains = plain.cycles / default.cycles, plain.energy_pj / default.energy_pj
    cycles = (f"{own.cycles / 1e6:,.2f}" for own in (plain, default))
    energies = (f"{own.energy_pj / 1e6:,.1f}" for own in (plain, default))
    row(name, *cycles, f"{gains[0]:.2f}", *energies, f"{gains[1]:.2f}")
    return gains


def table(names, target):
    """Returns whether it met its target, which only the whole suite has."""
    print(f"\n{target}\n")
    row("workload", "plain, M cycles", "default", "gain", "plain, uJ", "default", "gain")
    row(*["---"] * 7)
    gains = [measure(name, target) for name in names]
    latency, energy = map(geometric_mean, zip(*gains, strict=True))
    row("geometric mean", "", "", f"{latency:.2f}", "", "", f"{energy:.2f}")
    if set(names) != set(workloads.names()) or target not in TARGETS:
        return True
    met = min(latency, energy) >= LEAST_GAIN
    print(f"\n{'ok    ' if met else 'MISSED'}  both means >= {LEAST_GAIN}")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = workloads.names()
    parser.add_argument("--only", nargs="+", default=every, choices=every, metavar="WORKLOAD")
    parser.add_argument("--target", nargs="+", default=TARGETS, metavar="DEVICE")
    options = parser.parse_args()
    try:
        met = [table(options.only, target) for target in options.target]
    except opsched.Error as error:
        parser.error(str(error))
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
