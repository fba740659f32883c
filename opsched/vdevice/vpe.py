"""A vPE as records: its memories, units and instructions, and the checks that they agree."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from itertools import combinations

from opsched.dsl.index import as_index
from opsched.errors import ShapeError
from opsched.vdevice.checks import (
    check_distinct,
    check_integer,
    check_items,
    check_name,
    check_type,
)
from opsched.vdevice.decoding import Decoding, check_register_words, decoding, pattern_of
from opsched.vdevice.dram import HOST_ADDRESSES, check_stated, implied
from opsched.vdevice.encoding import WRITES, AnyWord, Item, Poll, Word, Write
from opsched.vdevice.instruction import DRAM, Instruction, Operand
from opsched.vdevice.tokens import Bit, Queue, covered

HOST_SCOPES = (DRAM, "local")


@dataclass(frozen=True, slots=True)
class Memory:
    """An on-chip memory. Its name is a scope; buffers in it start on multiples of `align`.

    The last dimension of each buffer is padded to whole rows of `row` bytes.
    """

    name: str
    address: int
    size: int
    align: int = 1
    row: int = 1

    def __post_init__(self) -> None:
        check_name(self.name, "a memory")
        if self.name in HOST_SCOPES:
            raise ShapeError(
                f"a memory cannot be named {self.name!r}, which is a scope of the host"
            )
        check_integer(self.address, f"the address of memory {self.name}", 0, HOST_ADDRESSES[-1])
        check_integer(self.size, f"the size of memory {self.name}", 1, HOST_ADDRESSES[-1])
        check_integer(self.align, f"the align of memory {self.name}", 1)
        check_integer(self.row, f"the row of memory {self.name}", 1, self.size)
        if self.address % self.align:
            raise ShapeError(f"memory {self.name} must start on a multiple of {self.align} bytes")

    @property
    def end(self) -> int:
        """The first address after it."""
        return self.address + self.size

    def of_vpe(self, number: int) -> "Memory":
        """The copy that a vPE has, under the name that traces and maps give it."""
        return replace(self, name=f"vpe{number}.{self.name}") if number else self


@dataclass(frozen=True, slots=True)
class Unit:
    """Runs its instructions in order. The host waits when `queue` of them have not ended.

    `noop` is a constant word that does nothing here, for pushes and pops that no instruction makes.
    """

    name: str
    queue: int = 1
    noop: AnyWord | None = None

    def __post_init__(self) -> None:
        check_name(self.name, "a unit")
        check_integer(self.queue, f"the queue of unit {self.name}", 1)
        if not isinstance(self.noop, AnyWord | None):
            raise ShapeError(f"the noop of unit {self.name} is no Word or Write: {self.noop!r}")


@dataclass(frozen=True, slots=True)
class HostCosts:
    """What the host spends on each word, each fence, and each element that it computes itself."""

    issue_cycles: int = 1
    fence_cycles: int = 0
    element_cycles: int = 1
    issue_pj: float = 0.0
    element_pj: float = 0.0

    def __post_init__(self) -> None:
        for name in ("issue_cycles", "fence_cycles", "element_cycles"):
            check_integer(getattr(self, name), f"the host's {name}", 0)
        check_items([self.issue_pj, self.element_pj], "the host's energies", int, float)


@dataclass(frozen=True, slots=True, eq=False)
class VPE:
    """A virtual processing engine.

    Its hardware orders its units' accesses to its memories, unless `sync` lists the queues through
    which software must. `orders_dram` says whether it orders their accesses to the same DRAM bytes.
    `prologue` has constant words that start each run, and change no value. `fence` is how the host
    waits until it is idle, if not by `opsched_fence`. `dram` has the byte addresses at which it
    sees DRAM. `dram_addresses` has them too, or else as many as its instructions' fields can hold.
    """

    memories: Sequence[Memory] = ()
    units: Sequence[Unit] = ()
    instructions: Sequence[Instruction] = ()
    _: KW_ONLY
    host: HostCosts = HostCosts()
    orders_dram: bool = False
    prologue: Sequence[AnyWord] = ()
    fence: Sequence[Poll] = ()
    sync: Sequence[Queue] | None = None
    dram: range | None = None
    dram_addresses: range = field(init=False)

    def __post_init__(self) -> None:
        for name, kind in (("memories", Memory), ("units", Unit), ("instructions", Instruction)):
            items = getattr(self, name)
            check_items(items, f"the {name} of a vPE", kind)
            check_distinct((item.name for item in items), name)
            object.__setattr__(self, name, tuple(items))
        check_type(self.host, "the host of a vPE", HostCosts)
        if not self.units:
            raise ShapeError("a vPE needs at least one unit")
        for a, b in combinations(self.memories, 2):
            if a.address < b.end and b.address < a.end:
                first = max(a.address, b.address)
                raise ShapeError(f"memories {a.name} and {b.name} overlap at {first:#x}")
        self._check_sync()
        self._check_registers()
        decoded = self._settle_dram()
        self._check_constant_words(decoded)
        check_register_words(decoded)
        for (one, ours), (other, theirs) in combinations(decoded, 2):
            if ours.collides(theirs):
                raise ShapeError(
                    f"instructions {one.name} and {other.name} may have the same words\n"
                    "  try: another funct, or a field that holds a different constant"
                )

    def _settle_dram(self) -> list[tuple[Instruction, Decoding]]:
        """Sets `dram_addresses`, and gives the decoding of each instruction that has words."""
        reaching = [
            item
            for item in self._with_resets
            if any(DRAM in operand.memories for operand in item.operands)
        ]
        either = (o for item in reaching for o in item.operands if DRAM in o.memories)
        on_chip = {m.name: range(m.address, m.end) for o in either for m in self.memories_of(o)}

        @cache
        def decoded(item: Instruction, addresses: range) -> Decoding | None:
            object.__setattr__(self, "dram_addresses", addresses)
            return self.check(item)

        if (dram := self.dram) is None:
            dram = implied(lambda at: [decoded(item, at) for item in reaching], [*on_chip.values()])
        else:
            check_stated(dram, on_chip)
        object.__setattr__(self, "dram_addresses", dram)
        return [(item, found) for item in self.instructions if (found := decoded(item, dram))]

    def _check_sync(self) -> None:
        if self.sync is None:
            return
        check_items(self.sync, "the sync of a vPE", Queue)
        check_distinct(map(str, self.sync), "queues")
        units, taken = {unit.name: unit for unit in self.units}, set()
        for queue in self.sync:
            for name, action in queue.ends:
                if name not in units:
                    raise ShapeError(
                        f"there is a queue {queue}, but the units are {', '.join(units)}"
                    )
                if (key := (name, action) if isinstance(action, Bit) else action) in taken:
                    raise ShapeError(
                        f"the queue {queue} shares a push or pop of {name} with another"
                    )
                taken.add(key)
                if isinstance(action, Bit) and units[name].noop is None:
                    raise ShapeError(
                        f"unit {name} has token bits, and no word for extra pushes and pops\n"
                        f"  try: Unit({name!r}, noop=Word(...))"
                    )

    @property
    def sync_words(self) -> dict[AnyWord, str]:
        """The no-ops, signals and waits, each with its unit."""
        ends = (end for queue in self.sync or () for end in queue.ends)
        words = {action: unit for unit, action in ends if not isinstance(action, Bit)}
        return words | {unit.noop: unit.name for unit in self.units if unit.noop}

    @property
    def constant_words(self) -> list[AnyWord]:
        """Those that are in no instruction's encoding, and change no value."""
        return [*self.prologue, *self.sync_words, *self._epilogues]

    @property
    def _epilogues(self) -> dict[AnyWord, None]:
        return {word: None for item in self._with_resets for word in item.epilogue}

    @property
    def _with_resets(self) -> list[Instruction]:
        return [*self.instructions, *(item.reset for item in self.instructions if item.reset)]

    def token_bits(self, unit: str) -> int:
        """The mask of the bits that push and pop in a unit's instructions."""
        ends = (end for queue in self.sync or () for end in queue.ends)
        return sum(bit.mask for name, bit in ends if name == unit and isinstance(bit, Bit))

    def token_masks(self, instructions: Sequence[Instruction]) -> dict[int, int]:
        """By funct, the bits that are tokens. Refuses a word that has another use for one."""
        carriers = [(i.words[-1], self.unit_of(i).name) for i in instructions if i.words]
        carriers += [(unit.noop, unit.name) for unit in self.units if unit.noop]
        masks: dict[int, int] = {}
        for word, unit in carriers:
            if bits := self.token_bits(unit):
                masks[word.funct] = masks.get(word.funct, 0) | bits
        for word in (*self.constant_words, *(w for item in instructions for w in item.words)):
            mask = masks.get(word.funct, 0)
            if mask & covered(word) or (isinstance(word, Write) and mask >= WRITES):
                raise ShapeError(
                    f"the word with {word.place} has no room for its unit's token bits"
                )
        return masks

    def _check_constant_words(self, decoded: Sequence[tuple[Instruction, Decoding]]) -> None:
        check_items(self.prologue, "the prologue of a vPE", Word, Write)
        for word in self.constant_words:
            owner = "sync" if word in self.sync_words else "epilogue"
            title = f"the {'prologue' if word in self.prologue else owner}'s word with {word.place}"
            if not all(as_index(field.value).is_constant for field in (*word.rs1, *word.rs2)):
                raise ShapeError(f"{title} may hold only constants")
            pattern = pattern_of(word)
            for item, found in decoded:
                if found.may_include(word):
                    raise ShapeError(f"{title} may also be one of {item.name}")
            if any(w is not word and pattern_of(w) == pattern for w in self.sync_words):
                raise ShapeError(f"{title} is also another no-op, signal or wait")
        if self.sync:
            self.token_masks(self.instructions)

    def _check_registers(self) -> None:
        check_items(self.fence, "the fence of a vPE", Poll)
        self.idle_values(self.instructions)
        words = (w for item in self.instructions for w in (*item.words, *item.epilogue))
        writes = [word for word in words if isinstance(word, Write)]
        # Otherwise the driver would skip a write whose value has since been replaced.
        for a, b in combinations({(w.offset, w.register): w for w in writes}.values(), 2):
            if a.offset == b.offset or (a.register is not None and a.register == b.register):
                raise ShapeError(
                    f"a write to {a.place} has register={a.register!r}, and one to {b.place} has "
                    f"register={b.register!r}\n  try: one name for each offset"
                )

    def idle_values(self, instructions: Sequence[Instruction]) -> dict[int, int]:
        """What each polled register reads when there is nothing to wait for."""
        encodings = [item.encoding for item in instructions if isinstance(item.encoding, Sequence)]
        polls = [*self.fence, *(x for items in encodings for x in items if isinstance(x, Poll))]
        values: dict[int, int] = {}
        for poll in polls:
            values[poll.offset] = values.get(poll.offset, 0) | poll.value
        for poll in polls:
            if values[poll.offset] & poll.mask != poll.value:
                raise ShapeError(
                    f"the polls of offset {poll.offset:#x} wait for different values of one bit\n"
                    "  try: only polls that end when the machine is idle"
                )
        return values

    def check(self, instruction: Instruction) -> Decoding | None:
        """Refuses an instruction that cannot run here. Gives its decoding, if it has words."""
        self.unit_of(instruction)
        for item in (instruction, instruction.reset):
            for operand in item.operands if item else ():
                self.memories_of(operand)
        if not isinstance(instruction.encoding, Sequence):
            return None
        if instruction.epilogue and not self._epilogues.keys() >= {*instruction.epilogue}:
            raise ShapeError(
                f"instruction {instruction.name} has an epilogue, so the vPE must list it"
            )
        if isinstance(instruction.encoding[-1], Write) and not self.fence:
            raise ShapeError(
                f"instruction {instruction.name} starts with a write, and nothing waits for it\n"
                "  try: VPE(fence=[Poll(...)]), or a Poll at the end of its encoding"
            )
        return self.decoding(instruction, instruction.encoding)

    def unit_of(self, instruction: Instruction) -> Unit:
        """The unit that it names, or else the first."""
        for unit in self.units:
            if instruction.unit in (None, unit.name):
                return unit
        raise ShapeError(
            f"instruction {instruction.name} runs on {instruction.unit!r}, but the units are "
            + ", ".join(unit.name for unit in self.units)
        )

    def memories_of(self, operand: Operand) -> list[Memory]:
        """The on-chip memories in which an operand may lie."""
        known = {memory.name: memory for memory in self.memories}
        for name in operand.memories:
            if name != DRAM and name not in known:
                raise ShapeError(
                    f"operand {operand.name} lies in {name!r}, but the memories are "
                    + ", ".join([f"vdevice.DRAM ({DRAM!r})", *known])
                )
        return [known[name] for name in operand.memories if name != DRAM]

    def decoding(
        self, instruction: Instruction, encoding: Sequence[Item], *, in_dram: bool = False
    ) -> Decoding:
        """How to read an instruction back from these words; `in_dram` puts all operands there."""

        def addresses(operand: Operand) -> range:
            if in_dram:
                return HOST_ADDRESSES
            spans = [range(m.address, m.end) for m in self.memories_of(operand)]
            spans += [self.dram_addresses] * (DRAM in operand.memories)
            return range(min(span.start for span in spans), max(span.stop for span in spans))

        return decoding(instruction, encoding, list(map(addresses, instruction.operands)))
