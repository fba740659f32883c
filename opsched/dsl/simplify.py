"""Simplifying indices and expressions with what is known where they stand."""

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import FALSE, TRUE, compares_indices, decide
from opsched.dsl.conditions import children_with_claims, implied
from opsched.dsl.expr import Apply, Const, Load, Node, Select
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Atom, Derived, Index
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import with_children


def simplify_index(index: Index, facts: Facts) -> Index:
    if index.plain:
        return index
    if index not in facts.simplified:
        simple = ix.map_atoms(index, lambda atom: _simplify_atom(atom, facts))
        facts.simplified[index] = _recombine(simple, facts)
    return facts.simplified[index]


def _simplify_atom(atom: Atom, facts: Facts) -> Index:
    if not isinstance(atom, Derived):
        return atom
    if atom not in facts.simplified:
        args = [simplify_index(arg, facts) for arg in atom.args]
        facts.simplified[atom] = _derive(atom.op, args, facts)
    return facts.simplified[atom]


def _derive(op: str, args: list[Index], facts: Facts) -> Index:
    match op, args:
        case "min" | "max", _:
            return ix.extremum(op, args, facts.proves)
        case "select", [test, a, b]:
            if facts.proves(test):
                return a
            if facts.proves(-test - 1):
                return b
        case "floordiv" | "mod", [x, d] if facts.positive(d):
            quotient, rest = ix.divide(x, d)
            for carry in (0, -1):
                inside = rest - d * carry
                if facts.proves(inside) and facts.proves(d - 1 - inside):
                    return inside if op == "mod" else quotient + carry
            if not d.is_constant and facts.proves(rest):
                return ix.mod(rest, d) if op == "mod" else quotient + ix.floordiv(rest, d)
    return ix.DERIVE[op](*args)


def _recombine(index: Index, facts: Facts) -> Index:
    """Turns `x // d * d + x % d` back into x, as after a fuse or a reshape."""
    atoms = dict.fromkeys(atom for monomial, _ in index.terms for atom in monomial)
    remainders = [atom for atom in atoms if isinstance(atom, Derived) and atom.op == "mod"]
    # The digits of one number cancel only together. They are found by how deep they are nested.
    remainders.sort(key=lambda atom: atom.key)
    runs = (remainders[a:b] for b in range(len(remainders), 0, -1) for a in range(b))
    for run in runs:
        merged = index
        for atom in run:
            x, d = atom.args
            merged += ix.factor_out(merged, atom)[0] * (x - d * ix.floordiv(x, d) - atom)
        gain = _divisions(index) - _divisions(merged)
        if gain > len(run) and all(facts.positive(atom.args[1]) for atom in run):
            return _recombine(merged, facts)
    return index


def _divisions(index: Index) -> int:
    atoms = {atom for monomial, _ in index.terms for atom in monomial}
    return sum(isinstance(atom, Derived) and atom.op in ("floordiv", "mod") for atom in atoms)


def pinned(index: Index, facts: Facts) -> Index:
    """The index simplified, and as a constant if it can have only one value."""
    if not index.terms:
        return index
    index = simplify_index(index, facts)
    least = facts.least(index)
    if isinstance(least, int) and facts.proves(ZERO + least - index):
        return ix.as_index(least)
    return index


def simplify(root: Expr, facts: Facts) -> Expr:
    if isinstance(root, Index):
        return root if root.plain else simplify_index(root, facts)
    if isinstance(root, Const):
        return root
    if isinstance(root, Load):
        return with_children(root, [simplify_index(index, facts) for index in root.indices])
    return _simplified(root, facts)


def _simplified(root: Expr, facts: Facts) -> Expr:
    memo: dict[tuple[Expr, Facts], Expr] = {}
    contexts: dict[frozenset[Index], Facts] = {}

    def under(known: Facts, claims: list[Index]) -> Facts:
        more = known.assume(*claims) if claims else known
        return known if more is known else contexts.setdefault(frozenset(more.claims), more)

    def visit(expr: Expr, known: Facts) -> Expr:
        if isinstance(expr, Index):
            return simplify_index(expr, known)
        if (expr, known) not in memo:
            assert isinstance(expr, Node)
            memo[expr, known] = simplify_node(expr, known)
        return memo[expr, known]

    def simplify_node(expr: Node, known: Facts) -> Expr:
        if isinstance(expr, Select):
            condition = visit(expr.condition, known)
            if isinstance(condition, Const):
                return visit(expr.then if condition.value else expr.otherwise, known)
            then = visit(expr.then, under(known, implied(condition)))
            otherwise = visit(expr.otherwise, under(known, implied(condition, False)))
            return with_children(expr, (condition, then, otherwise))
        children = [visit(c, under(known, claims)) for c, claims in children_with_claims(expr)]
        if compares_indices(expr):
            a, b = children
            assert isinstance(expr, Apply)
            assert isinstance(a, Index)
            assert isinstance(b, Index)
            result = decide(expr.op, b - a, known.proves)
            if result is not None:
                return TRUE if result else FALSE
        return with_children(expr, children)

    return visit(root, facts)
