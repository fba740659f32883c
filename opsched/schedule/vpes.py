"""Placing an op-block on some of a device's vPEs or threads, or on its host."""

from dataclasses import replace

from opsched.errors import RefusalError
from opsched.schedule.stage import Request, Stage
from opsched.schedule.state import HOST, PLACE, Schedule, Step
from opsched.vdevice import VDevice
from opsched.vdevice.kinds import kind_of, seen_from, whole_device

DIRECTIONS = ("batch", "rows", "channels")

_MOST_THREADS = 1024


def place(schedule: Schedule, vpe: object, along: object, line: str) -> Schedule:
    device = whole_device(schedule.device)
    several = isinstance(vpe, list | tuple | range) and len(vpe) > 0
    if along is not None and not (isinstance(along, str) and along in DIRECTIONS):
        raise RefusalError(f"it cannot be cut along {along!r}", ", ".join(map(repr, DIRECTIONS)))
    if along is not None and not several:
        raise RefusalError(f"{vpe!r} is one place, where it runs uncut", "a list of vPEs")
    if isinstance(vpe, str) and vpe == HOST:
        if not device.vpes:
            raise RefusalError(f"{device.name} has only a host", "the number of a thread")
        if any(stage.requests for stage in schedule.stages):
            raise RefusalError("its steps already choose instructions", "s.reset() first")
        return replace(schedule, steps=(*schedule.steps, Step(PLACE, None, (vpe,), {}, None, line)))
    given = vpe if isinstance(vpe, list | tuple | range) and several else [vpe]
    numbers = sorted({_checked(device, number) for number in given})
    step = Step(
        PLACE, None, (numbers if several else vpe,), {"along": along} if along else {}, None, line
    )
    placed = replace(schedule, vpe=numbers[0], steps=(*schedule.steps, step))
    first, *_ = [for_vpe(placed, number) for number in numbers]
    return first


def _checked(device: VDevice, number: object) -> int:
    name, count = device.name, len(device.vpes) or _MOST_THREADS
    if type(number) is not int or not 0 <= number < count:
        if not device.vpes:
            why = f"the vPEs of {name} are threads, and {number!r} is not the number of one"
            raise RefusalError(why, f"a number from 0 to {count - 1}")
        has = f"vPEs 0 to {count - 1}" if count > 1 else "only vPE 0"
        raise RefusalError(f"{name} has {has}, and no vPE {number!r}", "a device with more vPEs")
    if device.vpes and number not in _sharing_addresses(device):
        raise RefusalError(
            f"vPE {number} of {name} sees DRAM at other addresses than vPE 0",
            "the same dram= for both",
        )
    return number


def _sharing_addresses(device: VDevice) -> tuple[int, ...]:
    """A function maps its arrays once, for all of its vPEs."""
    vpes = device.vpes
    return tuple(n for n, vpe in enumerate(vpes) if vpe.dram_addresses == vpes[0].dram_addresses)


def for_vpe(schedule: Schedule, number: int) -> Schedule:
    """A block whose steps mean that vPE's memories and instructions, which they know by name."""
    device = seen_from(schedule.device, number)
    if kind_of(device) == kind_of(schedule.device):
        return schedule
    known = {*schedule.device.instructions.values()}

    def lacking(what: str) -> RefusalError:
        why = f"vPE {number} of {device.name} lacks {what}"
        return RefusalError(why, "another vPE, or s.reset() and s.place(...) before other steps")

    def request(old: Request, stage: Stage) -> Request:
        if not old.candidates or not known.issuperset(old.candidates):
            return old
        if old.primitive == "pragma":
            found = [item for item in device.family(old.name) if not item.keeps]
        else:
            found = [item for item in device.instructions.values() if item.name == old.name]
        if not found:
            raise lacking(f"{old.name}, which {stage.id} needs")
        return replace(old, candidates=tuple(found))

    def moved(stage: Stage) -> Stage:
        if stage.scope not in device.scopes and not device.unconstrained:
            raise lacking(f"the memory {stage.scope}, in which {stage.id} lies")
        return replace(stage, requests={a: request(r, stage) for a, r in stage.requests.items()})

    return replace(schedule, device=device, by_id={s.id: moved(s) for s in schedule.stages})


def placing(schedule: Schedule) -> Step | None:
    """The step that chose its vPEs."""
    steps = reversed(schedule.steps)
    return next((s for s in steps if s.primitive == PLACE and s.arguments != (HOST,)), None)


def direction_of(schedule: Schedule) -> str | None:
    step = placing(schedule)
    return str(step.keywords["along"]) if step and step.keywords else None


def vpes_of(schedule: Schedule) -> tuple[int, ...]:
    """Where it was placed. Otherwise an automatic block may use any vPE of an accelerator."""
    if step := placing(schedule):
        return tuple(chosen) if isinstance(chosen := step.arguments[0], list) else (schedule.vpe,)
    return (_sharing_addresses(schedule.device) if schedule.is_automatic else ()) or (0,)
