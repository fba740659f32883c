"""What is known where a read stands."""

from opsched import dsl
from opsched.dsl.conditions import guarded_loads
from opsched.dsl.facts import Facts
from opsched.dsl.index import Var


def test_a_chain_of_choices_keeps_only_its_tightest_bounds():
    table, i = dsl.placeholder((50,)), Var("i", 0)
    chain = dsl.const(0.0)
    for n in reversed(range(50)):
        chain = dsl.if_then_else(i <= n, table[n], chain)
    for load, claims in list(guarded_loads(chain))[1:]:
        assert set(claims) == {i - load.indices[0], load.indices[0] - i}


def test_a_weaker_claim_adds_nothing():
    i = Var("i", 0)
    facts = Facts().assume(i - 3).assume(i - 7)
    assert facts.claims == (i - 7,)
    assert facts.assume(i - 5) is facts
