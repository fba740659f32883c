"""The ways in which the value of one store is that of an instruction, whatever the loops are."""

from collections.abc import Iterator
from functools import lru_cache

from opsched.dsl.arithmetic import TRUE
from opsched.dsl.conditions import exact_claims
from opsched.dsl.expr import Load, Select, loads_in
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.lower.immediates import solve_immediates
from opsched.lower.ir import Store
from opsched.lower.unify import Binding, unify
from opsched.vdevice.instruction import Instruction


def computes_alike(instruction: Instruction, store: Store) -> bool:
    """Whether the values match, whatever the loops and the memories are."""
    return not instruction.is_operator and any(bindings(instruction, store))


@lru_cache(maxsize=256)
def pattern_of(instruction: Instruction) -> tuple[Load, Expr]:
    meaning = instruction.definition
    result = Load(instruction.operands[0].tensor, meaning.axes)
    values = meaning.combiner((result,), meaning.values) if meaning.combiner else meaning.values
    return result, values[0]


def bindings(instruction: Instruction, store: Store) -> Iterator[tuple[Binding, bool]]:
    """Each with whether it treats the stage's elements as their bytes, as a copy of bytes may."""
    if len(store.targets) != 1 or instruction.definition.where is not TRUE:
        return
    (result, pattern), target, value = pattern_of(instruction), store.targets[0], store.values[0]
    if isinstance(pattern, Load) and isinstance(value, Load) and pattern.dtype == "uint8":
        yield Binding({result: target, pattern: value}), True
        return
    starts = [Binding({result: target})]
    if isinstance(pattern, Select) and data_claims(pattern):
        # The instruction pads. The conditions on both sides become margins of axes and of loops.
        if isinstance(value, Select) and data_claims(value):
            starts, value = list(unify(pattern.otherwise, value.otherwise, starts[0])), value.then
        pattern = pattern.then
    for binding in (found for start in starts for found in unify(pattern, value, start)):
        if (scalars := solve_immediates(binding.numbers)) is not None:
            yield binding.equating(*scalars), False


def data_claims(value: Expr) -> list[Index]:
    """The claims under which a value is data, if elsewhere it is padding."""
    if not isinstance(value, Select) or loads_in(value.otherwise):
        return []
    return exact_claims(value.condition) or []
