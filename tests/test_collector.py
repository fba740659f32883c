"""Building a module leaves Python's collector as it was."""

import gc

import pytest

import opsched
from opsched import dsl


@pytest.mark.parametrize("collecting", [False, True])
def test_even_after_a_mistake(collecting):
    (gc.enable if collecting else gc.disable)()
    thresholds = gc.get_threshold()
    try:
        with pytest.raises(opsched.ShapeError):
            opsched.Module([], [dsl.placeholder((2,))])
        assert gc.isenabled() is collecting
        assert gc.get_threshold() == thresholds
    finally:
        gc.enable()
