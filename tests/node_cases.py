"""Runs ONNX's own node tests: `python tests/node_cases.py [--compile] [PATTERN]`.

The pattern is a regular expression, searched in each test's name. Without `--compile`, the
imported tensors are computed by `dsl.evaluate`, which is much quicker.
"""

import pickle
import re
import sys
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx

import opsched
from opsched import dsl, onnx_backend
from opsched.frontend.importer import import_model
from opsched.runtime.atomic import write_atomically

NOISY = dict.fromkeys(["test_dft_inverse", "test_dft_inverse_opset19"], 1.91e-7)
"""These expect this much rounding noise where the exact result is 0. They are not passes."""


@cache
def all_cases():
    """(model, inputs, outputs, rtol, atol) by name. onnx takes a long time to generate them."""
    name = f"node-cases-{onnx.__version__}-{np.__version__}.pickle"
    kept = Path(__file__).parents[1] / ".pytest_cache" / name
    if not kept.exists():
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings(action="ignore"):
            found = load_model_tests(kind="node")
        cases = {c.name: (c.model, *c.data_sets[0], c.rtol, c.atol) for c in found}
        kept.parent.mkdir(exist_ok=True)
        write_atomically(kept, [pickle.dumps(cases)])
    return pickle.loads(kept.read_bytes())


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(name, *, compiled, noise=0):
    """Raises AssertionError for a wrong answer."""
    model, inputs, expected, rtol, atol = all_cases()[name]
    inputs = [_array(value) for value in inputs]
    if compiled:
        results = onnx_backend.prepare(model).run(inputs)
    else:
        feeds = {given.name: x for given, x in zip(model.graph.input, inputs, strict=False)}
        results = dsl.evaluate(import_model(model, feeds=feeds).outputs, feeds)
    assert len(results) == len(expected)
    for got, want in zip(results, (np.asarray(_array(x)) for x in expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (got.shape, got.dtype)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:  # ONNX's runner allows bfloat16 two units in the last place
            allowed = max(rtol, 2**-6) if want.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(got.astype(float), want.astype(float), allowed, atol + noise)


def outcome(name, *, compiled):
    """One of "passed", "unsupported", "noisy" and "FAILED", with the reason."""
    try:
        check(name, compiled=compiled)
    except opsched.UnsupportedError as error:
        return "unsupported", str(error)
    except Exception as error:
        if name in NOISY and type(error) is AssertionError:
            check(name, compiled=compiled, noise=NOISY[name])
            return "noisy", str(error)
        return "FAILED", f"{type(error).__name__}: {error}"
    return "passed", ""


def main(arguments):
    pattern = next((word for word in arguments if word != "--compile"), "")
    counts = Counter()
    for name in filter(re.compile(pattern).search, all_cases()):
        result, why = outcome(name, compiled="--compile" in arguments)
        counts[result] += 1
        if why:
            print(result, name, " ".join(why.split())[:240])
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])
