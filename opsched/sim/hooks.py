"""Runs a program's own C, and takes what it has issued at each fence from opsched_hooks.c."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opsched.errors import Error, UnsupportedError
from opsched.runtime.abi import pointer_to
from opsched.runtime.library import Library
from opsched.sim.origins import Origins
from opsched.vdevice.encoding import WRITES

Entry = tuple[int, int, int]
"""A word as (funct, rs1, rs2), or a mark.

Those are (FENCE, 0, 0), (HOST_WORK, elements, 0) and (WAIT, what is awaited, 0), and for
several vPEs (SWITCH, vPE, 0), (SIGNAL or AWAIT, vPE, steps) and (USES + number, address, bytes).
(WINDOW + bytes, pointer, address) says where the device sees an array.
"""

FENCE = 2 * WRITES
HOST_WORK = FENCE + 1
WAIT = FENCE + 2
SWITCH, SIGNAL, AWAIT, USES = range(FENCE + 3, FENCE + 7)
WINDOW = 1 << 62

_ENTRY = struct.Struct("=3Q")
_Drain = ctypes.CFUNCTYPE(ctypes.c_int32)


@dataclass(frozen=True, slots=True)
class Entries:
    """As the hooks list them."""

    data: bytes

    def __iter__(self) -> Iterator[Entry]:
        return _ENTRY.iter_unpack(self.data)

    def __len__(self) -> int:
        return len(self.data) // _ENTRY.size

    def __getitem__(self, part: slice) -> "Entries":
        start, stop, _ = part.indices(len(self))
        return Entries(self.data[start * _ENTRY.size : stop * _ENTRY.size])


class _List(ctypes.Structure):
    _fields_ = (
        ("items", ctypes.c_void_p),
        ("count", ctypes.c_uint64),
        ("capacity", ctypes.c_uint64),
    )

    def copy(self) -> bytes:
        return ctypes.string_at(self.items, self.count * 8)


class _Stream(ctypes.Structure):
    _fields_ = (
        ("drain", _Drain),
        ("entries", _List),
        ("visits", _List),
        ("values", _List),
        ("words", ctypes.c_uint64),
        ("all_words", ctypes.c_uint64),
        ("stack_low", ctypes.c_size_t),
        ("stack_high", ctypes.c_size_t),
        ("failed", ctypes.c_int32),
        ("ended", _List),
        ("batch", ctypes.c_uint64),
    )


class Hooks:
    """The hooks of one library. Each thread has its own stream."""

    def __init__(self, library: Library) -> None:
        self._attach = library.function("opsched_attach", ["void *"])
        self._detach = library.function("opsched_detach", ["void *"])

    def run(
        self,
        program: Callable[[], None],
        consume: Callable[[Entries, range], None],
        origins: Origins,
        ended: Callable[[list[int]], None] = lambda _: None,
        batch: int = 0,
    ) -> None:
        """Calls the program. `consume` gets its entries, and where its stack is at that time.

        After the last of each op-block, `ended` gets the values of its line in emit/marks.py.
        Entries come at each fence, or else as each op-block ends and when there is a `batch`.
        """
        stream = _Stream(batch=batch)
        raised: list[BaseException] = []

        def take() -> None:
            consume(Entries(stream.entries.copy()), range(stream.stack_low, stream.stack_high))
            if stream.ended.count:
                ended(memoryview(stream.ended.copy()).cast("q").tolist())

        def drain() -> int:
            try:
                take()
            except BaseException as error:  # an exception cannot cross C
                raised.append(error)
            return len(raised)

        stream.drain = _Drain(drain)
        if self._attach(pointer_to(stream)):
            raise UnsupportedError("an extern stage cannot call the simulated module that it is in")
        try:
            try:
                program()
            except Exception as error:  # it may only follow from a failure of the device
                raised.append(error)
            if raised:
                raise raised[0]
            if stream.failed:
                raise Error("not enough memory for the instructions between two fences")
            if stream.words:
                raise Error(f"the program issued {stream.words} words after its last fence")
            take()
        finally:
            origins.fill(stream.visits.copy(), stream.values.copy())
            self._detach(pointer_to(stream))
            stream.drain = _Drain()  # or a cycle would keep the run's arrays alive
