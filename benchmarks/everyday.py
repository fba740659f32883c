"""Each command and call that users wait for, on a small input and on one ten times its size.

python benchmarks/everyday.py [--only WORD ...] [--cpu-time]

The small inputs are a chain of 100 computes, a transformer of 2 equal layers, and a CNN of 2
unequal ones, which accelerators, traces and streams take in int8. A row that grows as its job does
has a ratio of at most about 10. Models are generated. The cache starts empty, and later rows find
in it what earlier ones compiled. A command's time includes starting Python. A call is first made
on another small input, so its time includes no imports.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx
from deep_model import convolutions, transformer

import opsched
from opsched import dsl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

TIMES = 10


class Inputs:
    """Whatever the rows work on, made when it is first needed. `scale` multiplies every size."""

    def __init__(self, scale, width, folder):
        self.scale, self.width, self.folder = scale, width, folder
        self.image = np.random.default_rng(0).standard_normal((1, width, 14, 14), np.float32)
        self.samples = [{"x": self.image * gain} for gain in (1, -1, 0.5, 2)]

    def path(self, name):
        return self.folder / name

    def saved(self, name, save):
        if not self.path(name).exists():
            save(self.path(name))
        return self.path(name)

    def computes(self):
        """A chain of 100 or 1,000 stencils."""
        first = last = dsl.placeholder((self.width, 2000), name="x")
        for n in range(100 * self.scale):
            last = _stencil(last, f"stage{n}")
        return [first], [last]

    @property
    def transformer_file(self):
        """2 or 20 equal layers: 42 or 420 nodes, with symbolic sizes."""
        model = partial(transformer, 2 * self.scale, 2 * self.width)
        return self.saved("transformer.onnx", lambda path: onnx.save(model(), path))

    @property
    def cnn_file(self):
        """2 or 20 convolutions, of which no two are equal."""
        model = partial(convolutions, 2 * self.scale, self.width)
        return self.saved("cnn.onnx", lambda path: onnx.save(model(), path))

    @property
    def image_file(self):
        return self.saved("x.npy", partial(np.save, arr=self.image))

    def tflite(self):
        """10 or 100 int8 convolutions."""
        from lite_models import Net

        net = Net()
        x = net.input(1, 14, 14, self.width)
        for _ in range(10 * self.scale):
            x = net.conv(x, (self.width, 3, 3, self.width), activation=1)
        return net.file()

    @cached_property
    def transformer(self):
        return opsched.from_onnx(self.transformer_file)

    @cached_property
    def cnn(self):
        return opsched.from_onnx(self.cnn_file)

    @cached_property
    def cnn_exe(self):
        return self.cnn.compile()

    @cached_property
    def int8(self):
        return opsched.quantize(self.cnn, self.samples, target="rocc8")

    @cached_property
    def rocc8(self):
        return self.int8.compile()

    @cached_property
    def gemmini(self):
        return opsched.quantize(self.cnn, self.samples, target="gemmini").compile()

    def trace(self):
        """A new one, since a trace keeps what it has worked out."""
        return self.rocc8.trace(self.image)

    @property
    def stream(self):
        return self.saved("cnn.cmds", self.rocc8.save_stream)

    @cached_property
    def layer(self):
        """One quantized convolution, for searches and sweeps."""
        mod = opsched.from_onnx(convolutions(1, self.width))
        return opsched.quantize(mod, self.samples, target="rocc8")

    @cached_property
    def optimized(self):
        """4 or 40 trials."""
        return opsched.optimize(self.layer, budget=4 * self.scale)

    @cached_property
    def swept(self):
        """2 or 20 devices."""
        grid = {"dram_bytes_per_cycle": list(range(4, 4 + 2 * self.scale))}
        return opsched.sweep(self.layer, "rocc8", grid)


def _stencil(x, name):
    rows, columns = x.shape
    return dsl.compute((rows, columns - 1), lambda i, j: x[i, j] + x[i, j + 1], name=name)


def python(*words):
    return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)


command = partial(python, "-m", "opsched")


def drawn(mod, path, **options):
    return lambda: mod.show_schedule_tree(**options).save(path)


def handles(mod):
    return [mod.get_op_schedule("main", block.symids[0]) for block in mod.blocks()]


def automatic(mod):
    mod = mod.copy()
    for handle in handles(mod):
        handle.auto()
    return mod


def compiled_again(path):
    opsched.from_onnx(path).compile()
    return opsched.from_onnx(path).compile


def searched(s):
    """For the layers to keep float, with a goal that needs about half of them."""
    goal = (1 + s.int8.report(s.samples).outputs[0].cosine) / 2
    return partial(opsched.quantize, s.cnn, s.samples, table=s.int8.table, goal=goal)


def saving(picture, path):
    return lambda: picture().save(path)


# Each row prepares, and gives what is timed.
FIXED = {
    "`import opsched`": lambda _: python("-c", "import opsched"),
    "`import opsched`, with the compiler": lambda _: python("-c", "from opsched import Module"),
    "`opsched --help`": lambda _: command("--help"),
    "`opsched devices`": lambda _: command("devices"),
    "`opsched devices rocc8`": lambda _: command("devices", "rocc8"),
    "`opsched devices rocc8 -o it.svg`": lambda s: command(
        "devices", "rocc8", "-o", s.path("it.svg")
    ),
    "`opsched devices rocc8 --check`": lambda _: command("devices", "rocc8", "--check"),
    "`opsched demo`": lambda s: command("demo", "-o", s.path("demo")),
}
SCALED = {
    "define 100 computes": lambda s: s.computes,
    "`Module()` of them": lambda s: partial(opsched.Module, *s.computes()),
    "draw their tree, SVG": lambda s: drawn(opsched.Module(*s.computes()), s.path("tree.svg")),
    "draw their loops in a notebook": lambda s: (
        handles(opsched.Module(*s.computes()))[0]._repr_mimebundle_
    ),
    "`from_onnx`, a transformer": lambda s: partial(opsched.from_onnx, s.transformer_file),
    "`from_tflite`, 10 convolutions": lambda s: partial(opsched.from_tflite, s.tflite()),
    "transformer: `summary()`": lambda s: s.transformer.summary,
    "transformer: `graph()`": lambda s: s.transformer.graph,
    "transformer: draw in a notebook": lambda s: s.transformer._repr_mimebundle_,
    "transformer: draw every block, SVG": lambda s: drawn(
        s.transformer, s.path("tree.svg"), collapse=False
    ),
    "transformer: draw every block, PNG": lambda s: drawn(
        s.transformer, s.path("tree.png"), collapse=False
    ),
    "transformer: `opsched show`": lambda s: command("show", s.transformer_file),
    "transformer: compile, cold": lambda s: opsched.from_onnx(s.transformer_file).compile,
    "transformer: compile, cached": lambda s: compiled_again(s.transformer_file),
    "transformer: `quantize`, dynamic": lambda s: partial(opsched.quantize, s.transformer),
    "transformer: `mod.save`": lambda s: partial(s.transformer.save, s.path("new.module")),
    "transformer: `load_module`": lambda s: partial(
        opsched.load_module, s.saved("transformer.module", s.transformer.save)
    ),
    "CNN: `lower()` of each block": lambda s: partial(
        list, (handle.lower() for handle in handles(automatic(s.cnn)))
    ),
    "CNN: `script()`": lambda s: automatic(s.cnn).script,
    "CNN: compile, cold": lambda s: opsched.from_onnx(s.cnn_file).compile,
    "CNN: compile, cached": lambda s: compiled_again(s.cnn_file),
    "CNN: `exe.save`": lambda s: partial(s.cnn_exe.save, s.path("new.opsched")),
    "CNN: `load`": lambda s: partial(opsched.load, s.saved("cnn.opsched", s.cnn_exe.save)),
    "CNN: `export`": lambda s: partial(s.cnn_exe.export, s.path("project")),
    "CNN: `opsched compile`, cached": lambda s: command(
        "compile", s.cnn_file, "-o", s.path("new.opsched")
    ),
    "CNN: `opsched run`, saved": lambda s: command(
        "run", s.saved("cnn.opsched", s.cnn_exe.save), s.image_file
    ),
    "CNN: `opsched run --check`": lambda s: command("run", s.cnn_file, s.image_file, "--check"),
    "CNN: `opsched bench`": lambda s: command("bench", s.cnn_file, "--seconds", "0.1"),
    "CNN: calibrate and `quantize`": lambda s: partial(
        opsched.quantize, s.cnn, s.samples, target="rocc8"
    ),
    "CNN: `quantize`, by `kl`": lambda s: partial(opsched.quantize, s.cnn, s.samples, method="kl"),
    "CNN: `opsched quantize`, cached": lambda s: command(
        "quantize", s.cnn_file, s.image_file, "-o", s.path("cnn.int8")
    ),
    "CNN: `q.report`": lambda s: partial(s.int8.report, s.samples),
    "CNN: `quantize` to a `goal`": searched,
    "rocc8: compile, cold": lambda s: s.int8.retarget("rocc8").compile,
    "rocc8: `estimate`": lambda s: s.int8.estimate,
    "rocc8: `trace`": lambda s: partial(s.rocc8.trace, s.image),
    "rocc8: `opsched trace`, saved": lambda s: command(
        "trace", s.saved("rocc8.opsched", s.rocc8.save)
    ),
    "gemmini: `trace`": lambda s: partial(s.gemmini.trace, s.image),
    "trace: the table of blocks": lambda s: partial(lambda trace: repr(trace.blocks), s.trace()),
    "trace: `listing`": lambda s: s.trace().listing,
    "trace: timeline, SVG": lambda s: saving(s.trace().timeline, s.path("timeline.svg")),
    "trace: timeline, PNG": lambda s: saving(s.trace().timeline, s.path("timeline.png")),
    "trace: roofline, SVG": lambda s: saving(s.trace().roofline, s.path("roofline.svg")),
    "trace: Perfetto file": lambda s: partial(s.trace().save_chrome, s.path("trace.json")),
    "rocc8: `export`": lambda s: partial(s.rocc8.export, s.path("simulated")),
    "rocc8: `export`, freestanding": lambda s: partial(
        s.rocc8.export, s.path("bare"), freestanding=True
    ),
    "stream: `save_stream`": lambda s: partial(s.rocc8.save_stream, s.path("new.cmds")),
    "stream: `load` and call": lambda s: partial(
        lambda path: opsched.load(path)(s.image), s.stream
    ),
    "stream: `disassemble`": lambda s: partial(
        lambda path: list(opsched.disassemble(path)), s.stream
    ),
    "`optimize`, 4 trials": lambda s: s.layer and (lambda: s.optimized),
    "the report of `optimize`": lambda s: partial(s.optimized.report, s.path("optimized.html")),
    "`sweep`, 2 devices": lambda s: s.layer and (lambda: s.swept),
    "the report of `sweep`": lambda s: partial(s.swept.save, s.path("swept.html")),
}


def cpu_time():
    """With that of the child processes that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def seconds(row, inputs, clock):
    os.environ["OPSCHED_CACHE_DIR"] = str(inputs.path("cache"))
    work = row(inputs)
    gc.collect()
    gc.freeze()  # or a row would pay for going through what the others have left
    start = clock()
    work()
    return clock() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="WORD", help="in a row's name")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    options = parser.parse_args()
    clock = cpu_time if options.cpu_time else time.perf_counter
    rows = {k: row for k, row in (FIXED | SCALED).items() if any(w in k for w in options.only)}
    if not rows:
        parser.error("no row has such a word")
    print(f"| work | seconds | at {TIMES} times the size | ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        first, small, large = (
            Inputs(scale, width, Path(tempfile.mkdtemp(dir=folder)))
            for scale, width in ((1, 24), (1, 32), (TIMES, 32))
        )
        for name, row in rows.items():
            if name in FIXED:
                print(f"| {name} | {seconds(row, first, clock):.3f} | | |", flush=True)
                continue
            _, short, long = (seconds(row, inputs, clock) for inputs in (first, small, large))
            print(f"| {name} | {short:.3f} | {long:.3f} | {long / short:.1f} |", flush=True)


if __name__ == "__main__":
    main()
