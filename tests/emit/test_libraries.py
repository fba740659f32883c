"""Exported libraries link into a user's program, several at a time if they have names."""

import subprocess

import numpy as np
import pytest
from accelerated import vector_module

import opsched
from opsched import dsl

slow = pytest.mark.slow
STRICT = ["-Wall", "-Wextra", "-Werror"]

HOSTED = r"""
#include <stdio.h>
#include "one_model.h"
#include "two_model.h"

static float x[70000], y[70000], z[70000];

int main(void) {
  opsched_context one, two;
  if (opsched_open_one(&one, "absent", 0)) puts(one.message);
  if (opsched_open_one(&one, "one/weights.bin", 2) || opsched_open_two(&two, "two/weights.bin", 0))
    return 1;
  for (int i = 0; i < 70000; i++) x[i] = (float)i;
  for (int64_t rows = 1; rows < 20000; rows *= 130) {
    int64_t dims[] = {rows, 4}, got[2];
    if (opsched_dims_one_main(&one, dims, got) || opsched_call_one_main(&one, dims, x, y) ||
        opsched_call_two_main(&two, dims, x, z))
      return 1;
    printf("%d %d %.0f %.0f\n", (int)got[0], (int)got[1], y[4 * rows - 1], z[4 * rows - 1]);
  }
  const int64_t good[] = {1, 4}, bad[] = {1, 5};
  if (opsched_call_one_main(&one, bad, x, y)) puts(one.message);
  if (opsched_call_one_main(&two, good, x, y)) puts(two.message);
  opsched_close(&one), opsched_close(&two), opsched_close(&two);
  if (opsched_call_one_main(&one, good, x, y)) puts(one.message);
}
"""

BARE = r"""
#include "one_model.h"
#include "two_model.h"

static char arena[ONE_MODEL_SELF_TEST_BYTES + TWO_MODEL_SELF_TEST_BYTES];

int main(void) {
  opsched_error error;
  uint64_t cycles;
  return opsched_self_test_one(arena, sizeof arena, &error, &cycles) ||
         opsched_self_test_two(arena, sizeof arena, &error, &cycles);
}
"""


def twin(factor):
    """x * factor * [1, 2, 3, 4] + factor, in blocks whose names do not depend on the factor."""
    x = dsl.placeholder((dsl.var("n"), 4), name="x")
    w = dsl.constant(np.arange(1, 5, dtype="float32") * factor, name="w")
    scaled = dsl.compute(x.shape, lambda i, j: x[i, j] * w[j], name="scaled")
    source = f"""void shift(const float *x, float *y, int64_t n) {{
        for (int64_t i = 0; i < 4 * n; i++) y[i] = x[i] + {factor}; }}"""
    function = dsl.CFunction("shift", source)
    y = dsl.extern(x.shape, [scaled], function, sizes=[x.shape[0]], name="y")
    return opsched.Module([x], [y]).compile()


def make(folder, *settings):
    subprocess.run(["make", "-sC", folder, f"CFLAGS={' '.join(STRICT)}", *settings], check=True)


def linked(folder, source, *compiler, **options):
    for factor, name in enumerate(["one", "two"], 1):
        twin(factor).export(folder / name, name=name, **options)
        make(folder / name, f"lib{name}.a")
    (folder / "app.c").write_text(source)
    files = ["-Ione", "-Itwo", "app.c", "-xnone", "one/libone.a", "two/libtwo.a", "-lm", "-pthread"]
    subprocess.run([*compiler, *STRICT, *files, "-oapp"], cwd=folder, check=True)
    return subprocess.check_output(["./app"], cwd=folder, text=True)


@pytest.mark.parametrize(
    "compiler", [["gcc"], pytest.param(["g++", "-xc++", "-fsanitize=address"], marks=slow)]
)
def test_two_models_in_one_program(compiler, tmp_path):
    absent, *results, shape, other, closed = linked(tmp_path, HOSTED, *compiler).splitlines()
    assert results == [
        f"{rows} 4 {(4 * rows - 1) * 4 + 1} {(4 * rows - 1) * 8 + 2}" for rows in (1, 130, 16900)
    ]
    assert absent.startswith("cannot read the weights absent")
    assert "4" in shape
    assert "5" in shape
    assert other == closed == "this context is not open for this model"


@slow
def test_two_freestanding_models_in_one_program(tmp_path):
    linked(tmp_path, BARE, "gcc", "-no-pie", freestanding=True)


@slow
@pytest.mark.parametrize("streamed", [False, True])
def test_a_named_debug_build_compares_with_its_executable(streamed, tmp_path):
    exe = vector_module((4, 32), lambda a, b: a + b)[0].compile()
    if streamed:
        exe.save_stream(tmp_path / "words.cmds")
        exe = opsched.load(tmp_path / "words.cmds")
    exe.export(tmp_path, name="npu")
    make(tmp_path, "DEBUG=1")
    x = np.arange(128, dtype="int32").reshape(4, 32)
    np.save(tmp_path / "x.npy", x)
    subprocess.run(["./run", "x.npy", "x.npy", "y.npy"], cwd=tmp_path, check=True)
    assert (np.load(tmp_path / "y.npy") == 2 * x).all()
    assert exe.compare(tmp_path / "opsched-debug")


def test_names_that_c_or_make_would_misread_are_refused(tmp_path):
    exe = twin(1)
    for name in ["", "2x", "a b", "../a", "$(x)", "opsched", "a__b", "a\n", "é", 3]:
        with pytest.raises(opsched.Error, match="cannot name an export"):
            exe.export(tmp_path / "out", name=name)
    assert not (tmp_path / "out").exists()
