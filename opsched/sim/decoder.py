"""Turns the words that a program issues back into instructions, from their records alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from opsched.dsl.index import Index, Var, floordiv, mod, substitute_index
from opsched.emit.program import Program
from opsched.sim import hooks
from opsched.sim.formulas import evaluator
from opsched.sim.hooks import Entry
from opsched.sim.log import AWAIT, FENCE, HOST_WORK, PREPARATION, SIGNAL, SWITCH, USE, WAIT, Log
from opsched.sim.steps import IllegalError, Rules, Step
from opsched.vdevice import DRAM, Instruction, Operand, VDevice
from opsched.vdevice.decoding import Decoding, Pattern, pattern_of
from opsched.vdevice.encoding import WORD_BITS, WRITES, AnyWord
from opsched.vdevice.issuing import decodings, hardware
from opsched.vdevice.kinds import kinds
from opsched.vdevice.tokens import sides

Addresses = tuple[int, ...]

_MATCHES_KEPT = 1 << 16

_MARKS = {hooks.FENCE: FENCE, hooks.HOST_WORK: HOST_WORK, hooks.WAIT: WAIT}


class WordError(Exception):
    """What is wrong with the word of this number. Whoever catches it says where it came from."""

    def __init__(self, word: int, message: str) -> None:
        super().__init__(message)
        self.word = word


def outside_arrays(operand: Operand, address: int) -> IllegalError:
    return IllegalError(f"{operand.name} is at {address:#x}, in none of the program's arrays")


class _Form:
    """One instruction, as words. Most of it is prepared when it is first issued."""

    def __init__(self, device: VDevice, instruction: Instruction, decoding: Decoding) -> None:
        self._device, self.instruction, self._decoding = device, instruction, decoding
        self.earlier = list(zip(decoding.words[:-1], decoding.patterns, strict=False))
        self.registers = [word.register for word, _ in self.earlier if word.register is not None]
        self.inherited = list(decoding.inherited.values())

    @cached_property
    def rules(self) -> Rules:
        return Rules(self._device, self.instruction)

    def address_bits(self) -> Iterator[tuple[Pattern, tuple[int, ...]]]:
        decoding, operands = self._decoding, self.instruction.operands
        in_dram = {
            o.address for o in operands if self._device.unconstrained or [*o.memories] == [DRAM]
        }
        others = [value for var, value in decoding.values.items() if var not in in_dram]
        needed = {var for index in (*others, *decoding.residues) for var in index.vars}
        bits = [[0, 0] for _ in decoding.words]
        for field in (field for field in decoding.fields if field.raw not in needed):
            bits[field.word][field.side] |= (1 << field.count) - 1 << field.low
        return zip(decoding.patterns, map(tuple, bits), strict=True)

    @cached_property
    def read(self) -> Callable[..., tuple[Addresses, ...]]:
        """From its words, end to end, and what it inherits.

        It gives the arguments, the addresses, those on chip, and the residues.
        """
        decoding, top = self._decoding, 1 << WORD_BITS
        parts = [Var("part", 0, top - 1) for _ in range(3 * len(decoding.words))]
        raw: dict[Var, Index] = {}
        for field in decoding.fields:
            bits = mod(
                floordiv(parts[3 * field.word + 1 + field.side], 1 << field.low), 1 << field.count
            )
            raw[field.raw] = mod(bits + top // 2, top) - top // 2 if field.span.low < 0 else bits
        values = {var: substitute_index(value, raw) for var, value in decoding.values.items()}
        addresses = [values[operand.address] for operand in self.instruction.operands]
        return evaluator(
            [*parts, *decoding.inherited],
            [values[var] for var in self.instruction.parameters],
            addresses,
            [a for a, memories in zip(addresses, self.rules.memories, strict=True) if memories],
            [substitute_index(residue, raw) for residue in decoding.residues],
        )


class InstructionSet:
    """The instructions of a program, by the funct of each of their words. Threads may share it.

    `others` has those of each vPE that differs from the first.
    """

    def __init__(self, device: VDevice, instructions: Sequence[Instruction]) -> None:
        self.others: dict[int, InstructionSet] = {}
        self.starts: dict[int, list[tuple[Pattern, _Form]]] = defaultdict(list)
        self.preparations: dict[int, dict[Pattern, AnyWord]] = defaultdict(dict)
        vpe = device.vpes[0]
        self.constants = [(pattern_of(word), word) for word in vpe.constant_words]
        self.token_masks = vpe.token_masks(hardware(device, instructions)) if vpe.sync else {}
        self._fixed: dict[int, tuple[int, int]] = {}  # the bits that some pattern looks at
        self._matches: dict[Entry, tuple[list[_Form], AnyWord | None]] = {}
        self.bases: set[Instruction] = set()
        self.reaching_dram: set[int] = set()  # the functs of instructions that may
        self.translates = device.translates_addresses
        for instruction, decoding in decodings(device, instructions).items():
            form, last = _Form(device, instruction, decoding), decoding.patterns[-1]
            self.starts[last.funct].append((last, form))
            self.bases.update(instruction.keeps[:1] if instruction.keeps else ())
            if device.unconstrained or any(DRAM in o.memories for o in instruction.operands):
                self.reaching_dram.update(pattern.funct for pattern in decoding.patterns)
            for word, pattern in form.earlier:
                self.preparations[word.funct].setdefault(pattern, word)
            for pattern in decoding.patterns:
                first, second = self._fixed.get(pattern.funct, (0, 0))
                self._fixed[pattern.funct] = first | pattern.masks[0], second | pattern.masks[1]

    def matching(self, entry: Entry) -> tuple[list[_Form], AnyWord | None]:
        """The instructions whose last word this may be, and the earlier word that it may be."""
        funct, rs1, rs2 = entry
        first, second = self._fixed.get(funct, (0, 0))
        if (found := self._matches.get(key := (funct, rs1 & first, rs2 & second))) is None:
            forms = [form for pattern, form in self.starts.get(funct, ()) if pattern.matches(entry)]
            words = self.preparations.get(funct, {}).items()
            found = forms, next((word for pattern, word in words if pattern.matches(entry)), None)
            if len(self._matches) < _MATCHES_KEPT:
                self._matches[key] = found
        return found

    def address_bits(self) -> Iterator[tuple[Pattern, tuple[int, ...]]]:
        """For each word of each instruction, the bits that only say where in DRAM operands are."""
        return (
            word for own in self.starts.values() for _, form in own for word in form.address_bits()
        )


def instruction_set(program: Program) -> InstructionSet:
    own = program.kinds
    sets = {kind: InstructionSet(*own[kind]) for kind in own}
    sets[0].others = {n: sets[k] for n, k in enumerate(kinds(own[0][0])) if k and k in sets}
    return sets[0]


_State = tuple[
    dict[str, Entry],
    dict[Instruction, tuple[int, ...]],
    dict[tuple[_Form, Addresses, Addresses], Step],
    dict[Entry, tuple[Step, Addresses]],
    dict[tuple[object, ...], tuple[Step, Addresses]],
]
"""Of one vPE: its registers, its last use of each base, its steps, those of a single word, and
those of several words that stay on chip."""

Registers = tuple[
    tuple[tuple[str, Entry], ...],
    tuple[tuple[Instruction, tuple[int, ...]], ...],
    tuple[Entry, ...],
]
"""All that a vPE's words leave for the decoding of later ones."""


class Decoder:
    """The state of one run: persistent registers, and the words of an unfinished instruction.

    A stream repeats few distinct words, and fences may come every few words. So words are decoded
    one at a time and remembered, which costs less than array operations for each fence.
    """

    def __init__(
        self, instructions: InstructionSet, log: Log, *, finds_pointers: bool = True
    ) -> None:
        self._finds_pointers = finds_pointers
        self._first, self._log = instructions, log
        self._has_tokens = any(s.token_masks for s in (instructions, *instructions.others.values()))
        self._waiting: list[Entry] = []
        self._windows: list[tuple[int, int, int]] = []  # start, stop, and the host's pointer
        self._vpes: dict[int, _State] = defaultdict(lambda: ({}, {}, {}, {}, {}))
        self._switch(0)
        self.words = 0

    @property
    def registers(self) -> Registers:
        return (*sorted(self._registers.items()),), (*self._last.items(),), (*self._waiting,)

    @registers.setter
    def registers(self, registers: Registers) -> None:
        persistent, last, self._waiting[:] = registers
        self._registers.clear()
        self._registers.update(persistent)
        self._last.clear()
        self._last.update(last)

    def _switch(self, vpe: int) -> None:
        self.vpe, self._set = vpe, self._first.others.get(vpe, self._first)
        state = self._vpes[vpe]
        self._registers, self._last, self._steps, self._self_contained, self._on_chip = state

    def _vpe_event(self, entry: Entry) -> None:
        mark, first, second = entry
        log = self._log
        log.vpe_events.append(len(log.events))
        if mark == hooks.SWITCH:
            self._switch(first)
            log.events.append(SWITCH)
            log.details.append(first)
        elif mark < hooks.USES:
            log.events.append(SIGNAL if mark == hooks.SIGNAL else AWAIT)
            log.details.append((first, second))
        else:
            log.events.append(USE)
            log.details.append((mark - hooks.USES, range(first, first + second)))

    def decode(self, entries: Iterable[Entry]) -> Iterator[tuple[Step, Addresses]]:
        """Each instruction that the entries complete. Every entry goes into the log."""
        event, detail = self._log.events.append, self._log.details.append
        known, waiting = self._self_contained, self._waiting
        for entry in self._without_tokens(entries) if self._has_tokens else entries:
            if entry[0] >= hooks.FENCE:
                if entry[0] < hooks.SWITCH:
                    event(_MARKS[entry[0]])
                    detail(entry[1])
                elif entry[0] >= hooks.WINDOW:
                    self._windows.append((entry[2], entry[2] + entry[0] - hooks.WINDOW, entry[1]))
                else:
                    self._vpe_event(entry)
                    known = self._self_contained
                continue
            found = (not waiting and known.get(entry)) or self._word(entry)
            if not isinstance(found, tuple):
                event(PREPARATION)
                detail((found, entry))
            else:
                event(found[0].number)
                detail(found[1])
                yield found
            self.words += 1

    def _without_tokens(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        log = self._log
        for funct, rs1, rs2 in entries:
            if bits := (rs1 | rs2 << WORD_BITS) & self._set.token_masks.get(funct, 0):
                log.token_bits[len(log.events)] = bits
            first, second = sides(bits)
            yield funct, rs1 ^ first, rs2 ^ second

    def illegal(self, what: str, problem: object) -> WordError:
        """The error for the word that is being decoded or executed."""
        return WordError(self.words, f"instruction {self.words} ({what}) is illegal: {problem}")

    def _word(self, entry: Entry) -> AnyWord | tuple[Step, Addresses]:
        failure, (forms, earlier) = None, self._set.matching(entry)
        for form in forms:
            try:
                return self._instruction(form, entry)
            except IllegalError as problem:
                failure = failure or self.illegal(form.instruction.name, problem)
        if earlier is not None:
            if earlier.register is None:
                self._waiting.append(entry)
            else:
                self._registers[earlier.register] = entry
            return earlier
        for pattern, word in self._set.constants:
            if pattern.matches(entry):
                return word
        raise failure or self.illegal(
            "funct {:#x}, rs1 {:#x}, rs2 {:#x}".format(*entry)
            if entry[0] < WRITES
            else f"offset {entry[0] - WRITES:#x}, value {entry[1]:#x}",
            "none of the program's instructions has such a word",
        )

    def _instruction(self, form: _Form, last: Entry) -> tuple[Step, Addresses]:
        instruction = form.instruction
        base = instruction.keeps and self._last.get(instruction.keeps[0])
        key = form, last, base, *self._waiting, None, *map(self._registers.get, form.registers)
        if (found := self._on_chip.get(key)) is None:
            found = self._read(form, last)
            if None not in found[0].places:
                self._on_chip[key] = found
        elif instruction in self._set.bases:
            self._last[instruction] = (*found[1], *found[0].variant.sizes.values())
        self._waiting.clear()
        return found

    def _read(self, form: _Form, last: Entry) -> tuple[Step, Addresses]:
        parts: tuple[int, ...] = ()
        waiting = iter(self._waiting)
        for word, pattern in form.earlier:
            register = word.register
            entry = next(waiting, None) if register is None else self._registers.get(register)
            if entry is None or not pattern.matches(entry):
                raise IllegalError(
                    f"a word with {word.place} must come before it"
                    if register is None
                    else f"the register {register} has not been set for it"
                )
            parts += entry
        if next(waiting, None):
            raise IllegalError("the words before it belong to another instruction")
        instruction, inherited = form.instruction, []
        if instruction.keeps:
            base, name = instruction.keeps
            if base not in self._last:
                raise IllegalError(f"it keeps {name}, but no {base.name} has come before it")
            inherited = [self._last[base][n] for n in form.inherited]
        arguments, addresses, on_chip, residues = form.read(*parts, *last, *inherited)
        if any(residues):
            raise IllegalError("no operands and parameters give its fields")
        step = self._steps.get((form, arguments, on_chip))
        if step is None:
            step = Step(len(self._log.steps), form.rules.variant(arguments), addresses, self.vpe)
            self._steps[form, arguments, on_chip] = step
            self._log.steps.append(step)
        if instruction in self._set.bases:
            self._last[instruction] = (*addresses, *arguments)
        if self._set.translates and self._finds_pointers and None in step.places:
            addresses = tuple(self._on_host(step, n, at) for n, at in enumerate(addresses))
        if not parts and not instruction.keeps and instruction not in self._set.bases:
            self._self_contained[last] = step, addresses
        return step, addresses

    def _on_host(self, step: Step, n: int, address: int) -> int:
        """An operand's address, as the host's pointer if it is in DRAM."""
        if step.places[n] is not None:
            return address
        for start, stop, pointer in self._windows:
            if start <= address < stop:
                return pointer + address - start
        if step.variant.footprints[n].bytes:
            raise outside_arrays(step.variant.rules.instruction.operands[n], address)
        return address
