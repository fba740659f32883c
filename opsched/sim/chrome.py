"""A timed run in Chrome's trace event format, which Perfetto opens."""

from collections.abc import Iterator

import msgspec
import numpy as np

from opsched.sim.history import LoggedHistory
from opsched.sim.listing import lines_of
from opsched.sim.log import PREPARATION


def chrome_trace(history: LoggedHistory, title: str) -> Iterator[bytes]:
    """The parts of a JSON file. Its viewers know no cycles, so each is shown as a microsecond."""
    process = {"ph": "M", "pid": 0, "name": "process_name", "args": {"name": title}}
    yield b'{"traceEvents":[\n' + msgspec.json.encode(process)
    for event in _events(history):
        yield b",\n" + msgspec.json.encode(event)
    yield b"\n]}\n"


def _events(history: LoggedHistory) -> Iterator[dict[str, object]]:
    for thread, lane in enumerate(history.lanes(history.whole, history.vpes)):
        place = {"pid": 0, "tid": thread}
        yield {"ph": "M", **place, "name": "thread_name", "args": {"name": lane.name}}
        yield {"ph": "M", **place, "name": "thread_sort_index", "args": {"sort_index": thread}}
        events = history.whole.events[lane.events]
        words = np.searchsorted(history.words, lane.events[events >= PREPARATION])
        lines = lines_of(history, words.tolist())
        columns = (lane.kinds, lane.starts, lane.ends, events)
        for kind, start, end, event in zip(*(c.tolist() for c in columns), strict=True):
            span = {"ph": "X", **place, "name": lane.labels[kind], "ts": start, "dur": end - start}
            if event >= PREPARATION:
                word, _, _, _, text, origin = next(lines)
                details: dict[str, object] = {"word": word}
                if not lane.is_host or event < 0:
                    details["instruction"] = text
                if origin.stage:
                    details.update(stage=origin.stage, indices=origin.indices, line=origin.line)
                span["args"] = details
            yield span
