"""The module that a search from the shell or the page starts from."""

import pytest
from stored import scanned

import opsched
from opsched.tune.arithmetic import for_its_target


def test_no_function_is_lost_to_quantizing():
    mod = scanned()
    assert for_its_target(mod, {}) is for_its_target(mod, {}, scheme="none") is mod
    with pytest.raises(opsched.Error, match="this module has main, sorted"):
        for_its_target(mod, {}, scheme="int8")
