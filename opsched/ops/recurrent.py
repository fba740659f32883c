"""Recurrent layers: a cell run over time, in one or both directions, as ONNX defines them.

`x` is (time, batch, inputs). Weights are those of the cell, with a first dimension of directions.
The results are the hidden states (time, directions, batch, units), and the last of each state
(directions, batch, units), which is also the shape of an initial one. With `batch_first`, the batch
comes first in all of these. Steps at or beyond a sequence's entry in `lengths` give zeros and leave
the states as they are. A sequence of length 0 has no last step, and gives zeros for that too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opsched import dsl
from opsched.dsl import index as ix
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops.cells import (
    Activation,
    Cell,
    Element,
    Step,
    gru_kind,
    like,
    lstm_kind,
    rnn_kind,
    staged,
)
from opsched.ops.operands import one_of, require_floats, widened, with_shape, working_type
from opsched.ops.rows import Position
from opsched.ops.sequences import checked_lengths

_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


def rnn(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    direction: str = "forward",
    batch_first: bool = False,
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    name: str = "rnn",
) -> tuple[Tensor, ...]:
    """`rnn_cell` over time, from `h` or zeros: all hidden states, and the last.

    `direction` is "forward", "reverse" or "bidirectional". `activations` has those of each in turn.
    """
    layer = _Layer(rnn_kind(), direction, batch_first, activations, clip, name)
    return layer.run(x, (W, R, B, None), lengths, [h])


def gru(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: bool = False,
    direction: str = "forward",
    batch_first: bool = False,
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    name: str = "gru",
) -> tuple[Tensor, ...]:
    """Like `rnn`, with `gru_cell`."""
    cell = gru_kind(linear_before_reset=linear_before_reset)
    layer = _Layer(cell, direction, batch_first, activations, clip, name)
    return layer.run(x, (W, R, B, None), lengths, [h])


def lstm(
    x: Tensor,
    W: Tensor,
    R: Tensor,
    B: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    P: Tensor | None = None,
    *,
    input_forget: bool = False,
    direction: str = "forward",
    batch_first: bool = False,
    activations: Sequence[Activation] | None = None,
    clip: float | None = None,
    name: str = "lstm",
) -> tuple[Tensor, ...]:
    """Like `rnn`, with `lstm_cell`: all hidden states, the last `h` and the last `c`."""
    cell = lstm_kind(input_forget=input_forget)
    layer = _Layer(cell, direction, batch_first, activations, clip, name)
    return layer.run(x, (W, R, B, P), lengths, [h, c])


@dataclass(frozen=True, slots=True)
class _Layer:
    """Its scan is (steps + 1, directions, batch, units): row t has the states after t steps."""

    cell: Cell
    direction: str
    batch_first: bool
    activations: Sequence[Activation] | None
    clip: float | None
    name: str

    def outside(self, *parts: Any) -> tuple[Any, ...]:
        """Indices or dimensions that end with the batch and one more, in the user's layout."""
        return (parts[-2], *parts[:-2], parts[-1]) if self.batch_first else parts

    def inside(self, *parts: Any) -> tuple[Any, ...]:
        return (*parts[1:-1], parts[0], parts[-1]) if self.batch_first else parts

    def mirrored(self, d: Index, t: Index, steps: Index) -> Index:
        """The time that direction d visits after t others, and the other way round."""
        if self.direction == "bidirectional":
            return ix.select(-d, t, steps - 1 - t)
        return t if self.direction == "forward" else steps - 1 - t

    def run(
        self,
        x: Tensor,
        weights: Sequence[Tensor | None],
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
    ) -> tuple[Tensor, ...]:
        cell, name = self.cell, self.name
        require_floats(x, name)
        copies = _DIRECTIONS[one_of(self.direction, _DIRECTIONS, f"the direction of {name}")]
        steps, batch, _ = self.inside(*with_shape(x, [None] * 3, f"the input of {name}").dims)
        units, (W, R, B, P) = cell.checked(name, x, [copies], weights)
        functions = cell.functions(self.activations, copies, name)
        ends = None if lengths is None else checked_lengths(lengths, batch, steps, name)
        outer, working = (steps + 1, ix.as_index(copies), batch), working_type(x.dtype)
        states = [
            dsl.placeholder((*outer, units), working, f"{name}.{s}.state") for s in cell.states
        ]

        def project(d: Index, t: Index, b: Index, j: Index) -> Any:
            return cell.projection(
                lambda k: x(*self.outside(t, b, k)), lambda w, *at: widened(w(d, *at)), W, B, j
            )

        projected = dsl.compute(
            (copies, steps, batch, cell.gates * units), project, f"{name}.inputs"
        )

        def time(at: Position) -> Index:
            return self.mirrored(at[1], at[0] - 1, steps)

        def running(t: Index, b: Index) -> Any:
            return ends is None or t.astype("int64") < ends(b)

        def before(state: Tensor) -> Element:
            return lambda at, j: state(at[0] - 1, *at[1:], j)

        def activation(n: int, at: Position, value: Expr) -> Expr:
            first, last = functions[n], functions[n - len(cell.activations)]
            return dsl.if_then_else(at[1] < 1, first(value), last(value))

        def advanced(n: int, element: Element) -> Tensor:
            def held(at: Position, j: Index) -> Expr:
                old = before(states[n])(at, j)
                return dsl.if_then_else(running(time(at), at[2]), element(at, j), old)

            return staged(outer, units, held, f"{name}.{cell.states[n]}.step")

        step = Step(
            name=name,
            outer=outer,
            units=units,
            inputs=lambda at, j: projected(at[1], time(at), at[2], j),
            before=[before(state) for state in states],
            weight=lambda tensor, at, *indices: widened(tensor(at[1], *indices)),
            activation=activation,
            state=advanced,
            clip=self.clip,
        )
        shape = (copies, batch, units)
        inits = [self.first(x, t, shape, s) for t, s in zip(initial, cell.states, strict=True)]
        scanned = dsl.scan(inits, cell.advance(step, R, B, P), states, name=f"{name}.scan")
        histories = [scanned] if isinstance(scanned, Tensor) else scanned

        def hidden(*at: Index) -> Expr:
            t, d, b, j = self.inside(*at)
            value = histories[0](self.mirrored(d, t, steps) + 1, d, b, j)
            return dsl.if_then_else(running(t, b), value, 0).astype(x.dtype)

        def last(history: Tensor, part: str) -> Any:
            def element(*at: Index) -> Expr:
                d, b, j = self.inside(*at)
                value = history(steps, d, b, j)
                return dsl.if_then_else(running(ix.ZERO, b), value, 0).astype(x.dtype)

            return dsl.compute(self.outside(*shape), element, f"{name}.{part}")

        every = dsl.compute(self.outside(steps, *shape), hidden, name)
        return (every, *map(last, histories, cell.states))

    def first(self, x: Tensor, given: Tensor | None, shape: Sequence[Any], part: str) -> Any:
        role = f"the initial {part} of {self.name}"
        start = None if given is None else like(x, given, self.outside(*shape), role)

        def element(_: Index, *at: Index) -> Expr:
            return widened(dsl.const(0, x.dtype) if start is None else start(*self.outside(*at)))

        return dsl.compute((1, *shape), element, f"{self.name}.{part}.init")
