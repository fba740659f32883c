"""Inverts an encoding: which bits identify an instruction, and how its variables are read back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from opsched.dsl import index as ix
from opsched.dsl.facts import Facts
from opsched.dsl.index import Derived, Index, Var, as_index, atoms_of, substitute_index
from opsched.dsl.sizes import solve
from opsched.errors import ShapeError
from opsched.vdevice.encoding import WORD_BITS, AnyWord, Item
from opsched.vdevice.instruction import DRAM, Instruction


@dataclass(frozen=True, slots=True)
class Pattern:
    """The bits of a word that no variable sets: `rs1 & masks[0] == bits[0]`, and so for rs2."""

    funct: int
    masks: tuple[int, ...]
    bits: tuple[int, ...]

    def matches(self, word: tuple[int, int, int]) -> bool:
        funct, rs1, rs2 = word
        return (rs1 & self.masks[0], rs2 & self.masks[1]) == self.bits and funct == self.funct

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some word has both patterns."""
        sides = zip(self.masks, self.bits, other.masks, other.bits, strict=True)
        return self.funct == other.funct and not any((a ^ b) & m & n for m, a, n, b in sides)


@dataclass(frozen=True, slots=True, eq=False)
class Bits:
    """A field that varies, in rs1 (`side` 0) or rs2 of a word. `raw` stands for what it holds.

    A field of 64 bits is signed, and others are unsigned. `span` is `value`, with tight bounds.
    """

    word: int
    side: int
    low: int
    count: int
    raw: Var
    span: Index


@dataclass(frozen=True, slots=True, eq=False)
class Decoding:
    """`values` gives each address and parameter from the raw fields.

    Words with these `patterns` are the instruction only if each of `residues` is zero.
    `values` also uses `inherited`: each stands for the variable at that position in the last use of
    the instruction whose operand this one keeps.
    """

    words: tuple[AnyWord, ...]
    patterns: tuple[Pattern, ...]
    fields: tuple[Bits, ...]
    values: Mapping[Var, Index]
    residues: tuple[Index, ...]
    inherited: Mapping[Var, int]

    def may_include(self, constant: AnyWord) -> bool:
        """Whether a constant word may be one of its own, other than those that set a register.

        A last word with a field out of range is not, so a no-op may be a load of no rows.
        """
        pattern, last = pattern_of(constant), len(self.words) - 1
        in_range = all(
            f.span.low < 0
            or f.span.low <= (pattern.bits[f.side] >> f.low) % (1 << f.count) <= f.span.high
            for f in self.fields
            if f.word == last
        )
        return any(
            word.register is None and pattern.overlaps(own) and (n < last or in_range)
            for n, (word, own) in enumerate(zip(self.words, self.patterns, strict=True))
        )

    def collides(self, other: "Decoding") -> bool:
        """Whether the same words may be both instructions."""
        if len(self.words) != len(other.words):
            return False
        spans = {(f.word, f.side, f.low, f.count): f.span for f in other.fields}
        for field in self.fields:
            theirs = spans.get((field.word, field.side, field.low, field.count), field.span)
            if field.span.high < theirs.low or theirs.high < field.span.low:
                return False
        return all(map(Pattern.overlaps, self.patterns, other.patterns))


def decoding(
    instruction: Instruction, encoding: Sequence[Item], addresses: Sequence[range]
) -> Decoding:
    """`addresses` has the range of each operand's. Refuses an encoding that loses information."""
    words = tuple(item for item in encoding if isinstance(item, AnyWord))
    bounded = _bounded_addresses(instruction, words, addresses) | _multiples(instruction)
    patterns, fields, written = [], [], []
    for position, word in enumerate(words):
        patterns.append(pattern_of(word))
        for side, listed in enumerate((word.rs1, word.rs2)):
            for field in listed:
                value = as_index(field.value)
                if value.is_constant:
                    continue
                span = substitute_index(value, bounded)
                low, high = span.low, span.high
                if field.bits < WORD_BITS and (low < 0 or high >= 1 << field.bits):
                    low, high = _tighter_bounds(span, instruction, bounded)
                if field.bits < WORD_BITS and (low < 0 or high >= 1 << field.bits):
                    dram = (o.address for o in instruction.operands if DRAM in o.memories)
                    other = "dsl.var(..., max=)" if value.vars.isdisjoint(dram) else "VPE(dram=)"
                    raise ShapeError(
                        f"instruction {instruction.name}: {value} runs from {low} to "
                        f"{high}, which does not fit a field of {field.bits} bits\n"
                        f"  try: a wider field, a smaller memory, or {other}"
                    )
                fields.append(Bits(position, side, field.low, field.bits, Var("raw"), span))
                written.append(value)

    solved: dict[Var, Index] = {}
    inherited = _inherited(instruction, written)
    equations: list[tuple[Index, Index]] = [(field.span, field.raw) for field in fields]
    for raw, position in inherited.items():
        var = instruction.variables[position]
        equations.append((bounded.get(var, var), raw))
    measured = {Var("measured"): pair for pair in _with_wholes(equations)}
    solved |= {var: value for var, (_, value) in measured.items()}
    for solution in solve([(formula, var) for var, (formula, _) in measured.items()]):
        solved[solution.size] = substitute_index(solution.value, solved)
    values = {}
    for var in instruction.variables:
        formula = bounded.get(var, as_index(int(var.low)) if var.low == var.high else var)
        if not formula.vars <= solved.keys():
            raise ShapeError(
                f"instruction {instruction.name}: {var} cannot be decoded from its words\n"
                f"  try: a field that holds {var}, or a multiple of it plus a constant"
                + _division_hint(instruction, var, written)
            )
        values[var] = substitute_index(formula, solved)
    gaps = (substitute_index(v, values) - f.raw for v, f in zip(written, fields, strict=True))
    residues = tuple(gap for gap in gaps if not gap.is_constant or gap.offset)
    return Decoding(words, tuple(patterns), tuple(fields), values, residues, inherited)


def check_register_words(decoded: Sequence[tuple[Instruction, Decoding]]) -> None:
    """Refuses an earlier word whose bits do not say which register it sets, or if it sets one."""
    earlier = {
        (pattern, word.register): (item, word)
        for item, found in decoded
        for word, pattern in zip(found.words[:-1], found.patterns, strict=False)
    }
    for ours, theirs in combinations(earlier, 2):
        if ours[1] != theirs[1] and ours[0].overlaps(theirs[0]):
            (one, a), (other, b) = earlier[ours], earlier[theirs]
            raise ShapeError(
                f"a word of {one.name} with register={a.register!r} may look like one of "
                f"{other.name} with register={b.register!r}: both have {a.place}\n"
                "  try: one name for both, or a field that holds a different constant in each"
            )


def _tighter_bounds(
    span: Index, instruction: Instruction, bounded: Mapping[Var, Index]
) -> tuple[float, float]:
    """With the prover and what the instruction requires, which may bound a product of sizes."""
    facts = Facts().assume(*(substitute_index(claim, bounded) for claim in instruction.claims))
    return facts.least(span), facts.most(span)


def _division_hint(instruction: Instruction, var: Var, written: Sequence[Index]) -> str:
    """What would let a field hold a variable in larger units."""
    for atom in (atom for value in written for atom in atoms_of(value)):
        if isinstance(atom, Derived) and atom.op == "floordiv" and var in atom.args[0].vars:
            if var in instruction.parameters:
                return f", or requires=[{var} % {atom.args[1]} == 0]"
            return f", or align={atom.args[1]} on its operand"
    return ""


def pattern_of(word: AnyWord) -> Pattern:
    masks, bits = [(1 << WORD_BITS) - 1] * 2, [0, 0]
    for side, listed in enumerate((word.rs1, word.rs2)):
        for field in listed:
            if (value := as_index(field.value)).is_constant:
                bits[side] |= value.offset << field.low
            else:
                masks[side] &= ~field.mask
    return Pattern(word.funct, tuple(masks), tuple(bits))


def _inherited(instruction: Instruction, written: Sequence[Index]) -> dict[Var, int]:
    """A stand-in for each variable of the kept operand that is in no field, with its position."""
    if (kept := instruction.kept) is None:
        return {}
    own = {var for index in (kept.address, *kept.tensor.dims, *kept.steps) for var in index.vars}
    own = own.difference(*(value.vars for value in written))
    return {Var("kept"): n for n, var in enumerate(instruction.variables) if var in own}


def _with_wholes(equations: Sequence[tuple[Index, Index]]) -> list[tuple[Index, Index]]:
    """These `formula == value` pairs, and one for each x of which they give x % d and x // d."""
    found = dict(reversed(equations))
    while True:
        known: dict[Index, Index] = {}
        for formula, value in found.items():
            match formula.terms:
                case (((Derived() as atom,), scale),):
                    known[atom] = ix.floordiv(value - formula.offset, scale)
        count = len(found)
        for part, remainder in known.items():
            match part:
                case Derived("mod", (x, d)) if d.is_constant:
                    quotient = ix.floordiv(x, d)
                    atoms = {atom for monomial, _ in quotient.terms for atom in monomial}
                    if atoms <= known.keys():
                        whole = ix.map_atoms(quotient, known.__getitem__) * d + remainder
                        found.setdefault(x, whole)
        if len(found) == count:
            return list(reversed(found.items()))


def _multiples(instruction: Instruction) -> dict[Var, Index]:
    """Each parameter that is required to be a multiple, so that a field may hold its quotient."""
    return {
        var: Var(var.name, -ix.floor_bound(-var.low, step), ix.floor_bound(var.high, step)) * step
        for var, step in instruction.multiples.items()
    }


def _bounded_addresses(
    instruction: Instruction, words: Sequence[AnyWord], addresses: Sequence[range]
) -> dict[Var, Index]:
    """Addresses with their range, and their alignment if they are divided, so that a field that
    drops only bits that are known becomes linear."""
    values = [as_index(field.value) for word in words for field in (*word.rs1, *word.rs2)]
    atoms = [atom for value in values for atom in atoms_of(value) if isinstance(atom, Derived)]
    divided = {var for atom in atoms if atom.op == "floordiv" for var in atom.vars}
    bounded: dict[Var, Index] = {}
    for operand, span in zip(instruction.operands, addresses, strict=True):
        step = operand.alignment if operand.address in divided else 1
        steps = Var(operand.name, -(-span.start // step), (span.stop - 1) // step)
        bounded[operand.address] = steps * step
    return bounded
