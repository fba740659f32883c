"""The kernels of vPEs that differ from the first: each kind has a C file, with its own driver."""

from collections.abc import Iterable, Sequence

from opsched.emit.driver import driver, driver_names
from opsched.emit.lines import block, mentions, prototype, shared_function
from opsched.emit.unit import Unit
from opsched.vdevice import Instruction, VDevice
from opsched.vdevice.kinds import kind_of

_DECLARATION = "extern OPSCHED_PER_CORE int32_t opsched_kind;"
_DEFINITION = """\
/* The first vPE of the kind for which this thread now issues words. */
OPSCHED_PER_CORE int32_t opsched_kind;"""


def beginning(kind: int) -> str:
    """The function that starts a stretch of steps on a vPE, in a program with several kinds."""
    return f"opsched_begin_vpe{kind}"


class KindFile:
    """The kernels that were lowered for one kind. `main` is the file that calls them."""

    def __init__(self, device: VDevice, instructions: Sequence[Instruction], main: Unit) -> None:
        self.device, self._instructions, self._main = device, instructions, main
        self.unit = Unit()
        self.unit.use_driver(driver_names(device, instructions))
        main.namer.taken.update(self.unit.symbols.values())

    def exported(self, function: str) -> str:
        """A static function's text, changed so that the main file can call it."""
        function = shared_function(function)
        self._main.functions.append(prototype(function))
        return function

    def parts(self, *, carries: bool) -> list[str]:
        functions = self.unit.functions
        called = mentions(functions)
        own = driver(
            self.device, self._instructions, several_cores=True, called=called, carries=carries
        )
        return [own, _DECLARATION, _begin(kind_of(self.device)), *functions]


def main_parts(others: Iterable[int]) -> list[str]:
    """They follow the driver of the first kind."""
    declared = "\n".join(f"OPSCHED_INTERNAL void {beginning(kind)}(void);" for kind in others)
    return [_DEFINITION, _begin(0), declared]


def _begin(kind: int) -> str:
    lines = [f"opsched_kind = {kind};", "opsched_device_begin();"]
    return "\n".join(block(f"OPSCHED_INTERNAL void {beginning(kind)}(void)", lines))
