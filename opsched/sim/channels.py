"""The cycles in which a DRAM channel is taken."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple


class Channel:
    """Serves transfers in the order in which they are booked, each in the cycles that are left.

    That is an arbiter whose priorities are the order of the program's tasks.
    """

    def __init__(self, edges: Iterable[int] = ()) -> None:
        self._edges = list(edges)  # the start and the stop of each busy span

    def ahead(self, now: int) -> tuple[int, ...]:
        """The edges of what is booked after a time, counted from then."""
        n = bisect_right(self._edges, now)
        return (0,) * (n % 2) + tuple([edge - now for edge in self._edges[n:]])

    def book(self, earliest: int, cycles: int) -> int:
        """Takes so many free cycles from `earliest` on, and returns the end of the last."""
        edges, end = self._edges, earliest
        if not cycles:
            return end
        first = n = bisect_right(edges, earliest)
        if n % 2:
            end, n = edges[n], n + 1
        elif n and edges[n - 1] == earliest:
            first -= 1
        count = len(edges)
        while n < count and edges[n] - end < cycles:
            cycles -= edges[n] - end
            end, n = edges[n + 1], n + 2
        end += cycles
        if n < count and edges[n] == end:
            edges[first : n + 1] = () if first % 2 else (earliest,)
        else:
            edges[first:n] = (end,) if first % 2 else (earliest, end)
        return end


class Port(NamedTuple):
    """A channel that moves `width` bytes a cycle, for times that count from its cycle `origin`."""

    channel: Channel
    width: int
    origin: int = 0

    def end(self, start: int, cycles: int, size: int) -> int:
        """Of an instruction. Its bytes cross the channel in its last cycles, or once it is free."""
        channel, width, origin = self
        needed = -(-size // width)
        if cycles > needed:
            start += cycles - needed
        return channel.book(origin + start, needed) - origin
