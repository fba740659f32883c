"""What Python's collector can free."""

import gc
import weakref

import numpy as np

from opsched import dsl


def test_one_collection_frees_a_whole_graph():
    def first_of_a_chain():
        first = last = dsl.constant(np.ones(4, np.float32))
        for _ in range(20):
            last = (lambda x: dsl.compute((4,), lambda i: dsl.if_then_else(i < 2, x[i] + 1, 0.0)))(
                last
            )
        return weakref.ref(first.op)

    first = first_of_a_chain()
    gc.collect()
    assert first() is None
