"""The C of one call of an accelerator's instruction, with what its Python driver does, if any."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opsched.dsl.conditions import implied
from opsched.dsl.expr import Apply, Const, Select
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Index, Var
from opsched.dsl.node import Expr
from opsched.emit.indices import c_index
from opsched.emit.lines import block
from opsched.emit.words import issue
from opsched.errors import ShapeError
from opsched.vdevice import Driver, Fence, Instruction, Memory, VDevice
from opsched.vdevice.driving import Action, Issue, Repeat, When, actions_of
from opsched.vdevice.encoding import AnyWord

_OPERATORS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&&", "or": "||", "xor": "!="}


def call_lines(
    device: VDevice,
    instruction: Instruction,
    addresses: list[str],
    arguments: list[Index],
    name: Callable[[Var], str],
    facts: Facts,
    symbols: Mapping[Instruction | Memory, str],
    fresh: Callable[[str], str],
) -> list[str]:
    """The C of one call site. `symbols` is from `driver_names`, and `fresh` names a new local."""
    if not isinstance(instruction.encoding, Driver):
        listed = [*addresses, *(c_index(value, name, facts) for value in arguments)]
        return [f"{symbols[instruction]}({', '.join(listed)});"]
    places = [Var(operand.name, 0) for operand in instruction.operands]
    own = {var: f"(int64_t)({text})" for var, text in zip(places, addresses, strict=True)}
    site = _Site(device, instruction.name, own, name, symbols, fresh)
    return list(site.lines(actions_of(instruction, [*places, *arguments], facts), facts))


@dataclass(frozen=True, slots=True)
class _Site:
    """Spells what the driver of the instruction `title` does. `own` has its variables' C."""

    device: VDevice
    title: str
    own: dict[Var, str]
    name: Callable[[Var], str]
    symbols: Mapping[Instruction | Memory, str]
    fresh: Callable[[str], str]

    def lines(self, actions: Sequence[Action], facts: Facts) -> Iterator[str]:
        for action in actions:
            match action:
                case Issue(instruction, values):
                    listed = ", ".join(self._index(value, facts) for value in values)
                    yield f"{self._symbol(instruction)}({listed});"
                case When(condition, body):
                    head = f"if {self._test(condition, facts)}"
                    yield from block(head, self.lines(body, facts.assume(*implied(condition))))
                case Repeat(var, count, body):
                    n = self.own[var] = self.fresh("chunk")
                    head = f"for (int64_t {n} = 0; {n} < {self._index(count, facts)}; {n}++)"
                    yield from block(head, self.lines(body, facts.within(var, ZERO, count)))
                case Fence():
                    yield "opsched_fence();"
                case _:
                    yield from self._word(action, facts)

    def _symbol(self, instruction: Instruction) -> str:
        if instruction not in self.symbols:
            raise ShapeError(
                f"the driver of {self.title} issues {instruction.name}, which {self.device.name} "
                "does not list\n  try: add it to the instructions of the vPE"
            )
        return self.symbols[instruction]

    def _word(self, word: AnyWord, facts: Facts) -> Iterator[str]:
        listed = (w for item in self.symbols if isinstance(item, Instruction) for w in item.words)
        alike = [w for w in (*listed, *self.device.vpes[0].constant_words) if w.funct == word.funct]
        if not alike:
            raise ShapeError(
                f"the driver of {self.title} uses {word.place}, which no instruction of "
                f"{self.device.name} has\n  try: list the instruction that it starts in the vPE"
            )
        yield issue(word, lambda value: f"(uint64_t)({self._index(value, facts)})")
        if any(other.register is not None for other in alike):
            yield "opsched_forget();"

    def _index(self, index: Index, facts: Facts) -> str:
        return c_index(index, lambda var: self.own.get(var) or self.name(var), facts)

    def _test(self, condition: Expr, facts: Facts) -> str:
        """In parentheses."""
        match condition:
            case Index():
                return self._index(condition, facts)
            case Const() if condition.dtype == "bool":
                return f"({int(condition.value)})"
            case Apply("not", (inner,)):
                return f"(!{self._test(inner, facts)})"
            case Apply(op, (a, b)) if op in _OPERATORS:
                return f"({self._test(a, facts)} {_OPERATORS[op]} {self._test(b, facts)})"
            case Select():
                return "({} ? {} : {})".format(*(self._test(c, facts) for c in condition.children))
        raise ShapeError(f"the driver of {self.title} tests {condition}, which is not on indices")
