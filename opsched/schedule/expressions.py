"""The primitive that gives part of a definition a stage of its own."""

from dataclasses import replace
from typing import Any

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE, cast, const
from opsched.dsl.conditions import guarded_loads, implied
from opsched.dsl.define import parameter_names
from opsched.dsl.expr import Apply, Checked, Const, Load, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import Axis, Index, Size
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import replacer, substitute
from opsched.dsl.tensor import Definition
from opsched.dsl.value_ranges import fits
from opsched.errors import RefusalError
from opsched.schedule.caches import copies, new_stage, with_values
from opsched.schedule.domains import in_range, over
from opsched.schedule.edit import Edit, Outcome, check_scope, names
from opsched.schedule.refusal import handle
from opsched.schedule.stage import Stage


def subexpressions(definition: Definition) -> list[Expr]:
    """What `cache_expression` can be given."""
    found = walk(*definition.values, *definition.init, definition.where)
    return [expr for expr in found if not isinstance(expr, Index) and expr is not TRUE]


def find_subexpression(stage: Stage, given: Any) -> Expr:
    """The part of a stage's definition that an expression, a number or a function of axes means."""
    known = subexpressions(with_values(stage).definition)
    if callable(given):
        parameter_names(given, len(stage.definition.axes), stage.id)
        given = given(*stage.definition.axes)
    if isinstance(given, Expr):
        given = substitute(given, dict(stage.aliases.items()))
    for expr in known:
        if expr is given or (isinstance(expr, Const) and _is_number(expr, given)):
            return expr
    raise RefusalError(
        f"{given!r} is not part of {stage.id} = {', '.join(map(repr, stage.definition.values))}",
        f"the same expression over {handle(stage.id)}.op.axis, or one of .op.subexpressions",
    )


def _is_number(expr: Const, given: Any) -> bool:
    if not isinstance(given, int | float):
        return False
    return expr.value == given or ("float" in expr.dtype and const(given, expr.dtype) is expr)


def cache_expression(
    edit: Edit, expression: Expr, scope: Any, axes: Any = None, dtype: Any = None
) -> Outcome:
    schedule, stage = edit.schedule, edit.stage
    check_scope(schedule, scope)
    old = stage.definition
    used = [axis for axis in stage.roots if axis in expression.vars]
    if axes is not None:
        chosen = [stage.aliases.get(a, a) if isinstance(a, Axis) else a for a in axes]
    else:
        chosen = used if old.combiner and used else list(old.axes)
    if not set(used) <= set(chosen) <= set(stage.roots) or len(set(chosen)) < len(chosen):
        raise RefusalError(
            f"{expression} varies with {names(used)}",
            f"axes= with those, and any others of {names(stage.roots)}, each once",
        )
    renamed = copies(chosen)
    value = substitute(expression, {a: a.start + renamed[a] for a in chosen})
    facts = over(renamed.values(), schedule.facts)
    # The new stage evaluates it everywhere, while the old one may have done so under a condition.
    free = all(isinstance(var, Size) or var in set(chosen) for var in expression.vars)
    safe = not any(isinstance(part, Checked) for part in walk(value)) and all(
        in_range(load, facts.assume(*claims)) for load, claims in guarded_loads(value)
    )
    whole = old.combiner is None and any(expression is value for value in old.values)
    if not free or not (safe or (whole and stage.valid is TRUE)):
        raise RefusalError(
            f"{expression} may read out of range where {stage.id} does not evaluate it",
            "the enclosing if_then_else as the expression, or a compute of its own",
        )
    definition = Definition(tuple(renamed.values()), (_stored_as(value, dtype),))
    cache = new_stage(schedule, f"{stage.id}.expr", definition, scope=scope, scope_line=edit.line)
    read = Load(cache.tensors[0], tuple(axis - axis.start for axis in chosen))
    swap = replacer({expression: cast(read, expression.dtype)})
    new = old.map(swap)
    if not read.vars.isdisjoint(old.reduce_axes):
        new = replace(new, init=old.init)
    known = over(stage.roots, schedule.facts.assume(*implied(stage.valid)))
    if expression.dtype == "bool" and _unproved(new, known) - _unproved(old, known):
        raise RefusalError(
            f"{expression} keeps a read of {stage.id} in range, and as data it would prove nothing",
            "the enclosing if_then_else as the expression",
        )
    changed = schedule.updated(replace(stage, definition=new))
    return changed.inserted(cache, [stage]), cache.tensors[0]


def _stored_as(value: Expr, dtype: Any) -> Expr:
    if dtype is None or dtype == value.dtype:
        return value
    if not (isinstance(dtype, str) and dtype in dtypes.BITS and fits(value, dtype)):
        raise RefusalError(
            f"{dtype} is not sure to hold every value of {value}",
            "an integer type that holds all that its operands' types allow",
        )
    while isinstance(value, Apply) and value.op == "cast" and fits(value.args[0], value.dtype):
        value = value.args[0]
    return cast(value, dtype)


def _unproved(definition: Definition, facts: Facts) -> set[Load]:
    """The reads that are not known to be in range."""
    parts = (
        (definition.terms, facts.assume(*implied(definition.where))),
        ((definition.where, *definition.init), facts),
    )
    return {
        load
        for roots, known in parts
        for load, claims in guarded_loads(*roots)
        if not in_range(load, known.assume(*claims))
    }
