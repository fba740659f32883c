"""A device's data sheet, as plain data and as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.reasons import use_of
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Load
from opsched.quant.arithmetic import rescaling_note
from opsched.runtime.tables import table
from opsched.vdevice import Driver, Instruction, VDevice
from opsched.vdevice.routes import memory_title
from opsched.viz.labels import shown

Sheet = dict[str, Any]


def summary(device: VDevice) -> Sheet:
    return {
        "name": device.name,
        "vpes": len(device.vpes),
        "parameters": dict(device.parameters),
        "primitives": list(device.primitives),
    }


def data_sheet(device: VDevice) -> Sheet:
    """An accelerator's is that of its first vPE."""
    if not device.is_accelerator:
        core = replace(device.processor, instructions=())
        facts = asdict(core) | {"instructions": tuple(device.instructions)}
        return summary(device) | {"processor": {key: x for key, x in facts.items() if x}}
    vpe = device.vpes[0]
    dram = vpe.dram_addresses
    return summary(device) | {
        "unconstrained": device.unconstrained,
        "host": asdict(vpe.host),
        "dram": {"address": dram.start, "size": len(dram)} if device.translates_addresses else None,
        "memories": [asdict(memory) for memory in vpe.memories],
        "units": [asdict(unit) for unit in vpe.units],
        "rescaling": rescaling_note(device),
        "instructions": [_instruction(device, item) for item in vpe.instructions],
    }


def _instruction(device: VDevice, item: Instruction) -> Sheet:
    operands = [
        {
            "name": operand.name,
            "dtype": operand.tensor.dtype,
            "shape": [str(dim) for dim in operand.tensor.dims],
            "memories": [memory_title(scope) for scope in operand.memories],
        }
        for operand in item.operands
    ]
    issued = "a driver" if isinstance(item.encoding, Driver) else "made-up words"
    return {
        "name": item.name,
        "unit": device.vpes[0].unit_of(item).name,
        "family": item.family,
        "results": operands[: len(item.results)],
        "inputs": operands[len(item.results) :],
        "meaning": None if item.is_operator else _meaning(item),
        "chosen": use_of(machine_of(device), item),
        "routes": [[memory_title(scope) for scope in route] for route in item.routes or ()],
        "parameters": [
            {"name": var.name, "min": _finite(var.low), "max": _finite(var.high)}
            for var in item.parameters
        ],
        "requires": [str(condition) for condition in item.requires],
        "encoding": [word.place for word in (*item.words, *item.epilogue)] or [issued],
        "cycles": str(item.cycles),
        "latency": str(item.latency),
        "energy_pj": str(item.energy_pj),
    }


def _meaning(item: Instruction) -> str:
    meaning = item.definition
    value = str(meaning.values[0])
    if meaning.combiner is not None:
        over = ", ".join(f"{a.name} < {a.start + a.extent}" for a in meaning.reduce_axes)
        value += f" for {over}" * bool(over) + f" if {meaning.where}" * (meaning.where is not TRUE)
        value = f"{meaning.combiner.name}({'itself, ' * item.accumulates}{value})"
    return f"{Load(item.results[0].tensor, meaning.axes)} = {value}"


def _finite(bound: float) -> int | None:
    return bound if isinstance(bound, int) else None


def listing(summaries: Iterable[Sheet]) -> str:
    rows = [
        [
            entry["name"],
            entry["error"].splitlines()[0] if "error" in entry else _settings(entry["parameters"]),
        ]
        for entry in summaries
    ]
    return _table(["device", "parameters"], rows)


def sheet_text(sheet: Sheet) -> str:
    count = sheet["vpes"]
    kind = f"an accelerator with {count} vPE{'s' * (count > 1)}" if count else "a CPU"
    kind += ", which takes any scope and any marked loops" * sheet.get("unconstrained", False)
    parts = [[f"{shown(sheet['name'])}: {kind}"]]
    parts[0] += [
        f"{key}: {_settings(sheet[key])}"
        for key in ("parameters", "processor", "host")
        if sheet.get(key)
    ]
    if dram := sheet.get("dram"):
        parts[0].append(f"DRAM addresses: {dram['size']:,} bytes from {dram['address']:#x}")
    if rescaling := sheet.get("rescaling"):
        parts[0].append(f"int8 layers are rescaled by: {shown(rescaling)}")
    parts[0] += [f"primitive: {shown(name)}" for name in sheet["primitives"]]
    if memories := sheet.get("memories"):
        rows = [
            [m["name"], f"{m['address']:#x}", f"{m['size']:,}", m["align"], m["row"]]
            for m in memories
        ]
        parts.append([_table(["memory", "address", "bytes", "align", "row"], rows)])
    if units := sheet.get("units"):
        parts.append([_table(["unit", "queue"], [[u["name"], u["queue"]] for u in units])])
    parts += [_instruction_lines(item) for item in sheet.get("instructions", ())]
    return "\n\n".join("\n".join(lines) for lines in parts)


def _instruction_lines(item: Sheet) -> list[str]:
    def operand(o: Sheet) -> str:
        return f"{o['name']}: {o['dtype']}[{', '.join(o['shape'])}] in {' or '.join(o['memories'])}"

    def limits(p: Sheet) -> str:
        return " <= ".join(str(x) for x in (p["min"], p["name"], p["max"]) if x is not None)

    cut = len(item["inputs"])
    routes = (f"{' + '.join(r[:cut])} -> {' + '.join(r[cut:])}" for r in item["routes"])
    latency = f", then a latency of {item['latency']}" * (item["latency"] != "0")
    rows = [
        *(["writes", operand(o)] for o in item["results"]),
        *(["reads", operand(o)] for o in item["inputs"]),
        ["computes", item["meaning"]],
        ["chosen", item["chosen"]],
        ["routes", ", ".join(routes)],
        ["for", ", ".join([*map(limits, item["parameters"]), *item["requires"]])],
        ["issued as", ", ".join(item["encoding"])],
        ["cycles", item["cycles"] + latency],
        ["pJ", item["energy_pj"]],
    ]
    family = f", in the family {shown(item['family'])}" if item["family"] else ""
    head = f"{shown(item['name'])}, on unit {shown(item['unit'])}{family}"
    return [head, *(f"  {key:11}{shown(text)}" for key, text in rows if text)]


def _settings(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in values.items()) or "none"


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return table(head, ([shown(str(value)) for value in row] for row in rows))
