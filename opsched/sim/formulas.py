"""Indices as Python functions of integers, for those that are evaluated at every instruction."""

from collections.abc import Callable, Sequence
from typing import Any

from opsched.dsl.index import Atom, Derived, Index, Var
from opsched.errors import ShapeError

_DERIVED = {
    "floordiv": "({0} // {1} if {1} else 0)",
    "mod": "({0} % {1} if {1} else 0)",
    "select": "({1} if {0} >= 0 else {2})",
}


def evaluator(variables: Sequence[Var], *groups: Sequence[Index]) -> Callable[..., Any]:
    """A function of the variables, in order, that gives a tuple of values for each group.

    It is some twenty times faster than walking the indices. Only integers and operators enter its
    text, and no name does.
    """
    names: dict[Atom, str] = {var: f"v{n}" for n, var in enumerate(variables)}
    lines = [f"def evaluate({', '.join(names.values())}):"]

    def name(atom: Atom) -> str:
        if atom not in names:
            if not isinstance(atom, Derived):
                raise ShapeError(f"a formula of the device uses {atom}, which is no parameter")
            args = [*map(text, atom.args)]
            if atom.op in ("min", "max"):
                value = f"{atom.op}({', '.join(args)})"
            else:
                value = _DERIVED[atom.op].format(*args)
            names[atom] = f"v{len(names)}"
            lines.append(f" {names[atom]} = {value}")
        return names[atom]

    def text(index: Index) -> str:
        terms = [" * ".join([*map(name, m), *[f"{c:d}"] * (c != 1)]) for m, c in index.terms]
        if index.offset or not terms:
            terms.append(f"{index.offset:d}")
        return f"({' + '.join(terms)})"

    tuples = "".join(f"({''.join(f'{text(index)}, ' for index in group)}), " for group in groups)
    namespace: dict[str, Any] = {}
    exec(compile("\n".join([*lines, f" return {tuples}"]), "<opsched formula>", "exec"), namespace)
    evaluate: Callable[..., Any] = namespace["evaluate"]
    return evaluate
