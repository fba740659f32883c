"""Machines as records: memories, units, instructions and vPEs."""

from opsched.vdevice.applying import apply
from opsched.vdevice.device import Processor, VDevice
from opsched.vdevice.encoding import CCall, Driver, Fence, Field, Poll, Word, Write
from opsched.vdevice.instruction import DRAM, Instruction, Operand
from opsched.vdevice.interconnect import Interconnect
from opsched.vdevice.registry import get, names, register, resolve
from opsched.vdevice.tokens import Bit, Queue
from opsched.vdevice.vpe import VPE, HostCosts, Memory, Unit

__all__ = [
    "DRAM",
    "VPE",
    "Bit",
    "CCall",
    "Driver",
    "Fence",
    "Field",
    "HostCosts",
    "Instruction",
    "Interconnect",
    "Memory",
    "Operand",
    "Poll",
    "Processor",
    "Queue",
    "Unit",
    "VDevice",
    "Word",
    "Write",
    "apply",
    "get",
    "names",
    "register",
    "resolve",
]
