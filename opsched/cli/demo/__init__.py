"""One quantized convolution, checked on the CPU and on rocc8, with pictures of how it runs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opsched import Error, Module, dsl
from opsched.cli.demo.quantized import convolution, expected, random_layer
from opsched.cli.demo.tiled import floor_cycles, schedule_tiled
from opsched.runtime.atomic import save_file

SIDE, CHANNELS, WINDOW = 56, 64, 3
"""The middle layer of ResNet-50's first bottleneck block."""

FILES = {
    "blocks.svg": "the op-blocks and their stages",
    "blocks.png": "",
    "tree.svg": "the loop tree of rocc8's schedule",
    "tree.png": "",
    "schedule.py": "the steps of that schedule",
    "rocc8.c": "the C that drives rocc8",
    "cpu.c": "the C for this CPU",
    "timeline.svg": "rocc8's units during the first tiles",
    "timeline.png": "",
    "trace.json": "the whole run, for ui.perfetto.dev or chrome://tracing",
}


@dataclass(frozen=True)
class Report:
    """`cpu_seconds` is measured. Cycles and energy are modelled."""

    layer: str
    cpu_exact: bool
    cpu_seconds: float
    rocc8_exact: bool
    device_cycles: int
    floor_cycles: int
    cycles: int
    dram_bytes: int
    energy_pj: float
    output: str
    files: list[str]

    def __str__(self) -> str:
        verdicts = {True: "equals NumPy, bit for bit", False: "DIFFERS from NumPy"}
        busy = self.floor_cycles / self.device_cycles
        lines = [
            self.layer,
            f"  cpu    {verdicts[self.cpu_exact]}",
            f"         {self.cpu_seconds * 1e3:.1f} ms a call, with the automatic schedule",
            f"  rocc8  {verdicts[self.rocc8_exact]}",
            f"         {self.device_cycles:,} modelled device cycles, {busy:.1%} of peak",
            f"         {self.cycles:,} with the host's im2col and layout changes",
            f"         {self.dram_bytes:,} DRAM bytes, {self.energy_pj / 1e6:.0f} uJ modelled",
            f"In {self.output}:",
            *(f"  {name:14}{FILES[name] or 'the same, as pixels'}" for name in self.files),
        ]
        return "\n".join(lines)


def run_demo(folder: Path) -> Report:
    _prepare(folder)
    rng = np.random.default_rng(0)
    layer = random_layer(rng, CHANNELS, WINDOW, CHANNELS)
    pixels = rng.integers(-128, 128, (SIDE, SIDE, CHANNELS), dtype=np.int8)
    wanted = expected(pixels, layer).reshape(-1, CHANNELS)

    image = dsl.placeholder(pixels.shape, "int8", name="image")
    product = convolution(image, layer)
    mod = Module([image], [product.result], target="rocc8")
    schedule_tiled(mod, product)
    on_cpu, on_device = mod.retarget("cpu").compile(), mod.compile()
    trace = on_device.trace(pixels)

    texts = {"cpu.c": on_cpu.source, "rocc8.c": on_device.source, "schedule.py": mod.script()}
    for name, text in texts.items():
        save_file(folder / name, [text.encode()])
    trees = {"blocks": mod.show_schedule_tree(), "tree": mod.show_schedule_tree("main", "sums")}
    start = next(entry.start for entry in trace.instructions if entry.unit != "host")
    timeline = trace.timeline(start=start, stop=start + trace.device_cycles // 16)
    for kind in ("svg", "png"):
        timeline.save(folder / f"timeline.{kind}")
        for name, tree in trees.items():
            save_file(folder / f"{name}.{kind}", [tree.pipe(format=kind)])
    trace.save_chrome(folder / "trace.json")

    return Report(
        layer=f"{WINDOW}x{WINDOW} int8 convolution of {SIDE}x{SIDE}x{CHANNELS}, "
        "with bias, ReLU, shift and clip",
        cpu_exact=np.array_equal(on_cpu(pixels), wanted),
        cpu_seconds=on_cpu.time(pixels),
        rocc8_exact=np.array_equal(trace.outputs["result"], wanted),
        device_cycles=trace.device_cycles,
        floor_cycles=floor_cycles(SIDE * SIDE * layer.weights.size),
        cycles=trace.cycles,
        dram_bytes=trace.dram_bytes,
        energy_pj=trace.energy_pj,
        output=str(folder),
        files=list(FILES),
    )


def _prepare(folder: Path) -> None:
    """Fails before the work is done, if its results could not be kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise Error(
            f"cannot write to the folder {folder}: {reason}\n  try: --output with another folder"
        ) from None
