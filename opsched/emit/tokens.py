"""The C that counts an accelerator's tokens, and issues the pushes and pops that are due."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import permutations

from opsched.dsl.index import Index, as_index
from opsched.emit.names import Namer
from opsched.emit.words import issue
from opsched.lower.ir import Acquire, Release, Take, Ticket
from opsched.vdevice import VPE, Bit, Field, Write
from opsched.vdevice.encoding import AnyWord
from opsched.vdevice.tokens import sides


def _queue_names(vpe: VPE) -> dict[tuple[str, str], str]:
    """A constant for each (source, target) of two units, whether or not a queue joins them."""
    namer, pairs = Namer(), permutations([unit.name for unit in vpe.units], 2)
    return {pair: "OPSCHED_" + namer.fresh("{}_to_{}".format(*pair).upper()) for pair in pairs}


def token_statement(
    vpe: VPE, stmt: Take | Release | Acquire, element: Callable[[Ticket, Index], str]
) -> str:
    """`element` spells the variable that holds a ticket for one copy of its buffer."""
    names = _queue_names(vpe)
    if isinstance(stmt, Take):
        return f"{element(stmt.ticket, stmt.copy)} = opsched_ticket({names[stmt.ticket.units]});"
    if isinstance(stmt, Release):
        return f"opsched_release({names[stmt.units]}, {stmt.carried:d});"
    latest = reduce("opsched_max({}, {})".format, (element(*held) for held in stmt.tickets))
    return f"opsched_acquire({names[stmt.units]}, {latest}, {stmt.carried:d});"


def token_functions(vpe: VPE, storage: str) -> str:
    """`storage` declares the driver's own state."""
    from opsched.emit.templating import render  # jinja2 is slow to import

    names, noops = _queue_names(vpe), {unit.name: unit.noop for unit in vpe.units}

    def alone(unit: str, action: Bit | AnyWord) -> str:
        if not isinstance(action, Bit):
            return issue(action, str)
        noop = noops[unit]
        assert noop is not None
        return issue(_with_bit(noop, action), str)

    def mask(action: Bit | AnyWord) -> str:
        return "{{{:#x}u, {:#x}u}}".format(*sides(action.mask if isinstance(action, Bit) else 0))

    queues = [
        {
            "name": names[queue.source, queue.target],
            "depth": queue.depth,
            "bits": [mask(action) for _, action in queue.ends],
            "words": [alone(*end) for end in queue.ends],
        }
        for queue in vpe.sync or ()
    ]
    return render("tokens.c", {"names": [*names.values()], "queues": queues, "storage": storage})


def _with_bit(word: AnyWord, bit: Bit) -> AnyWord:
    rs1, rs2 = (
        sum(int(as_index(field.value)) << field.low for field in fields) | extra
        for fields, extra in zip((word.rs1, word.rs2), sides(bit.mask), strict=True)
    )
    if isinstance(word, Write):
        return replace(word, fields=[Field(rs1)])
    return replace(word, rs1=[Field(rs1)], rs2=[Field(rs2)])
