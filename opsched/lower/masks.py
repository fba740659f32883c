"""Making sure that a value fits the few bits of it that an instruction looks at."""

from collections import defaultdict

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import cast, const
from opsched.dsl.expr import Apply, Checked, Const, Load, Select
from opsched.dsl.index import ONE, ZERO, Var, as_index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Constant
from opsched.lower import ir
from opsched.lower.inspection import lies_within
from opsched.lower.ir import REGISTER, Allocate, Body, Buffer, For, Kernel, Store


class MaskChecker:
    """Follows values back through a kernel's stores, to constants or to its arguments."""

    def __init__(self, kernel: Kernel) -> None:
        self.tensors = {buffer: tensor for tensor, buffer in kernel.arguments.items()}
        self.stored: dict[Buffer, list[Expr]] = defaultdict(list)
        self.checks: dict[tuple[Buffer, int], str] = {}
        for stmt in ir.statements(kernel.body):
            if isinstance(stmt, Store):
                for target, value in zip(stmt.targets, stmt.values, strict=True):
                    self.stored[ir.buffer_of(target)].append(value)

    def fits(
        self, value: Expr, mask: int, reader: str, passed: frozenset[Buffer] = frozenset()
    ) -> bool:
        """Whether a value lies in [0, mask]. If that is up to an argument, each call checks."""

        def fits(part: Expr) -> bool:
            return self.fits(part, mask, reader, passed)

        match value:
            case Const(number):
                return 0 <= number <= mask
            case Select(_, then, otherwise):
                return fits(then) and fits(otherwise)
            case Checked(body=body):
                return fits(body)
            case Apply("cast", (inner,)) if dtypes.is_integer(inner.dtype) and inner.depth:
                return mask <= dtypes.limits(value.dtype)[1] and fits(inner)
            case Apply("and", args):
                return any(isinstance(arg, Const) and fits(arg) for arg in args)
            case Apply(
                "min" | "max" as last, (Apply("min" | "max" as first, inner), Const() as end)
            ):
                start = inner[1]
                return first != last and isinstance(start, Const) and fits(start) and fits(end)
            case Load() if (buffer := ir.buffer_of(value)) not in passed:
                if buffer in self.stored:
                    return all(
                        self.fits(v, mask, reader, passed | {buffer}) for v in self.stored[buffer]
                    )
                if isinstance((tensor := self.tensors[buffer]).op, Constant):
                    return lies_within(tensor, mask)
                self.checks[buffer, mask] = reader
                return True
        return False

    def statements(self) -> Body:
        """The checks of arguments that `fits` has relied on."""
        result: Body = ()
        for (buffer, mask), reader in self.checks.items():
            variables = [Var("element", 0, dim.high - 1) for dim in buffer.dims]
            value = cast(Load(buffer, tuple(variables)), "int64")
            subject = f"an element of {buffer.name}, of which {reader} takes only the low bits,"
            checked = Checked(Var("value", 0, mask), value, as_index(mask + 1), const(0), subject)
            sink = Buffer("checked", "int32", (), ONE, REGISTER)
            body: Body = (Allocate((sink,), (Store((Load(sink, ()),), (checked,)),)),)
            for var, dim in zip(reversed(variables), reversed(buffer.dims), strict=True):
                body = (For(var, ZERO, dim, body),)
            result += body
        return result
