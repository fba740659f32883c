"""Built-in workloads, from one operator to whole models, with generated weights."""

from opsched.workloads.catalogue import describe, get, names, sample, sizes, timing_only, weights

__all__ = ["describe", "get", "names", "sample", "sizes", "timing_only", "weights"]
