"""A command stream as text: each word's bits, and what the device's description makes of them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from opsched.errors import Error
from opsched.runtime.stream_file import COMMAND, Kind, Stream
from opsched.sim.decoder import Decoder, InstructionSet, WordError
from opsched.sim.hooks import WINDOW, Entry
from opsched.sim.listing import TEXTS_KEPT, Issued, spelt
from opsched.sim.log import Log, Region
from opsched.sim.origins import Origin
from opsched.vdevice import Instruction, VDevice
from opsched.vdevice.encoding import WORD_BITS, WRITES

_ALL = (1 << WORD_BITS) - 1
_MADE_UP = 1 << 44
"""Where the arrays are taken to lie, far from any memory on chip."""


def disassemble(
    stream: Stream, device: VDevice, instructions: Sequence[Instruction]
) -> Iterator[str]:
    """Bits are shown as they are in the file, where those of DRAM addresses are 0."""
    entry = stream.description.entry
    names = ["weights", "workspace", *(a.name for a in (*entry.inputs, *entry.outputs))]
    names = [device.host_name(name if name.isprintable() else repr(name)) for name in names]
    log, addresses, windows = Log(), [], []
    pointer, vacant = _MADE_UP, stream.dram.start
    yield f"; {device.name}, {len(stream.commands) // COMMAND.size:,} commands"
    for n, (name, slot) in enumerate(zip(names, stream.slots, strict=True)):
        yield f"; array {n} is {name}: {slot.size:,} bytes, and the device reaches {slot.reach:,}"
        pointer, vacant = (at + -at % slot.alignment for at in (pointer, vacant))
        log.regions.append(Region(name, pointer, pointer + slot.size, writable=True))
        windows.append((WINDOW + slot.reach, pointer, vacant))
        addresses.append(vacant if device.translates_addresses else pointer)
        pointer, vacant = pointer + slot.size + 1, vacant + slot.reach
    decoder = Decoder(InstructionSet(device, instructions), log)

    @lru_cache(TEXTS_KEPT)
    def last_text(*_event_and_detail: object) -> str:
        name, operands, register = spelt(log, -1)
        return Issued(0, name, operands, "", 0, 0, Origin(), register=register).text

    def decoded(word: Entry) -> str:
        try:
            list(decoder.decode([word]))
        except WordError as error:
            raise Error(f"the stream is damaged, or not for {device.name}: {error}") from None
        at = len(log.events) - 1
        tokens = f" (token bits {log.token_bits[at]:#x})" if at in log.token_bits else ""
        return last_text(log.events[at], log.details[at]) + tokens

    list(decoder.decode(windows))
    relocated = 0
    for n, (kind, a, b, c, x, y, z) in enumerate(stream):
        match kind:
            case Kind.RELOCATE if x < len(addresses):
                relocated |= (((addresses[x] + y + z) & _ALL) >> c & (1 << b) - 1) << a
                bias = f" + {z:#x}" * bool(z)
                place = f"{b} bits from bit {a % WORD_BITS} of rs{1 + a // WORD_BITS}"
                yield f"{n:7}  relocate  {place} = ({names[x]}+{y:#x}{bias}) >> {c}"
                continue
            case Kind.WORD:
                text = decoded((x, y | relocated & _ALL, z | relocated >> WORD_BITS & _ALL))
                yield f"{n:7}  word      {x:02x} {y:016x} {z:016x}  {text}"
            case Kind.WRITE:
                text = decoded((WRITES + x, y | relocated & _ALL, 0))
                yield f"{n:7}  write     {x:08x} {y:08x}  {text}"
            case Kind.POLL:
                yield f"{n:7}  poll      {x:08x} until & {y:#x} == {z:#x}"
            case Kind.FENCE:
                yield f"{n:7}  fence"
            case Kind.HOST:
                yield f"{n:7}  host      {y:,} elements"
            case _:
                raise Error(f"the stream is damaged, in command {n}")
        relocated = 0
