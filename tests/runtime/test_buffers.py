"""Large results reuse memory, but never any that is still in use."""

import numpy as np

from opsched.runtime.buffers import allocator


def test_a_result_is_reused_only_when_no_view_of_it_is_left():
    new = allocator((2048, 4096), np.dtype(np.float32), 1, "y")
    first = new()
    address, view = first.ctypes.data, first.T[5:].view(np.int32)
    view[0, 0] = 7
    del first
    second = new()
    assert not np.may_share_memory(second, view)
    del view
    third = new()
    assert (third.ctypes.data, third.view(np.int32)[0, 5]) == (address, 7)
    assert third.flags.writeable
