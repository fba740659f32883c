"""The picture of an op-block's loops: a card for each stage, joined to the loop it runs in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from opsched.auto.rules import auto_schedule
from opsched.graph.blocks import OpBlock
from opsched.graph.sharing import block_name, effective
from opsched.lower.nests import build_nests
from opsched.lower.tidy import tidy_keeping_loops
from opsched.schedule.state import Schedule
from opsched.viz import labels
from opsched.viz.blocks import draw_extern
from opsched.viz.drawing import FONT_SIZE, text_width
from opsched.viz.labels import CODE_FONT, FAINT, WHITE, Tone, cell, shown, span, table
from opsched.viz.outline import Role, Row, outline, typed
from opsched.viz.picture import Picture, blank_picture

_ROLES: dict[Role, tuple[str, Tone]] = {
    "serial": ("serial loop", labels.PLAIN),
    "parallel": ("parallel loop", labels.RED),
    "distribute": ("loop over equal units", labels.RED),
    "vectorize": ("vectorized loop", labels.GREEN),
    "unroll": ("unrolled loop", labels.TEAL),
    "allocate": ("allocation, and its scope", labels.YELLOW),
    "compute": ("stage computed here", labels.BLUE),
    "pragma": ("pragma region", labels.PURPLE),
    "tensorize": ("tensorized region", labels.ORANGE),
}
_STAGE = "#3e4c59"
_CODE_SIZE = 10


def draw_loops(block: OpBlock) -> Picture:
    """Instructions are not matched nor memory planned, so a schedule that fails there is drawn."""
    schedule = block.content
    if not isinstance(schedule, Schedule):
        return draw_extern(block)
    chosen = auto_schedule(schedule) if schedule.is_automatic else schedule
    settled, name = effective(chosen, auto=False), block_name(schedule)
    kernel = tidy_keeping_loops(build_nests(settled, name))
    rows = outline(kernel.body, {})

    used = {"serial", *(row.role for row in _all(rows))}  # a legend is never empty
    keys = [key for role, key in _ROLES.items() if role in used]
    legend = labels.legend(keys, len(keys) if len(keys) <= 4 else (len(keys) + 1) // 2)
    picture = blank_picture("loops", legend, rankdir="LR", nodesep="0.18", splines="line")
    steps = len(schedule.steps)
    origin = f"{steps} step{'s' * (steps != 1)}" if steps else "automatic schedule"
    facts = [(f"in {shown(block.function)}, for {shown(schedule.device.name)}", origin)]
    for tensor, buffer in kernel.arguments.items():
        use = "writes" if tensor in settled.producers else "reads"
        facts.append((f"{use} {shown(buffer.name)}", typed(buffer, {})))
    facts += [
        (shown(stage.id), "inlined" if stage.inlined else "at compile time")
        for stage in chosen.stages
        if stage.id not in settled.by_id
    ]
    colour = labels.PLACEMENTS[block.placement].strong
    _draw_cards(picture, _Card(f"block {shown(name)}", block.placement, colour, rows, facts))
    return picture


def _all(rows: Sequence[Row]) -> Iterator[Row]:
    for row in rows:
        yield row
        yield from _all(row.inside)


@dataclass(frozen=True, slots=True)
class _Card:
    """`facts` are pairs of texts, above the rows."""

    title: str
    note: str
    colour: str
    rows: Sequence[Row]
    facts: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, slots=True)
class _Line:
    """`guest` is the stage that is computed here, if it has a card of its own."""

    text: str
    note: str
    tone: Tone
    bold: bool
    guest: _Card | None

    @property
    def width(self) -> float:
        return text_width(f"{self.text}   {self.note}") * _CODE_SIZE / FONT_SIZE


def _lines(
    rows: Sequence[Row], depth: int = 0, shade: str | None = None, *, unfold: bool = False
) -> Iterator[_Line]:
    """`shade` is that of the region around the rows. With `unfold`, stages get no cards."""
    for row in rows:
        ink, fill = _ROLES[row.role][1] if row.role in _ROLES else (FAINT, WHITE)
        region, stage = row.role in ("pragma", "tensorize"), row.role == "compute"
        guest = _Card(row.text, row.note, _STAGE, row.inside) if stage and not unfold else None
        text = "  " * depth + "compute " * stage + row.text
        yield _Line(text, row.note, Tone(ink, shade or fill), region or stage, guest)
        if guest is None:
            yield from _lines(row.inside, depth + 1, fill if region else shade)


def _draw_cards(picture: Picture, root: _Card) -> None:
    """Cards and their ports are numbered, so that no user's name has to be a DOT identifier."""
    # A block's only stage shares its card, which makes the picture a column narrower.
    unfold = sum(row.role == "compute" for row in root.rows) == 1
    column, numbers, longest = {"card0": root}, count(1), 1
    while column:
        cards, column, longest = column, {}, max(longest, len(column))
        lines = {
            name: list(_lines(c.rows, unfold=unfold and c is root)) for name, c in cards.items()
        }
        # A column's cards are of one width, so that no straight edge crosses one.
        width = max((line.width for own in lines.values() for line in own), default=0)
        for name, card in cards.items():
            picture.node(name, _label(card, lines[name], round(width)), shape="plain")
            for n, line in enumerate(lines[name]):
                if line.guest is not None:
                    column[guest := f"card{next(numbers)}"] = line.guest
                    picture.edge(f"{name}:p{n}:e", f"{guest}:head:w", color=labels.BLUE.strong)
    # Edges that fan out to many cards need room to be told apart.
    picture.graph_attr["ranksep"] = f"{min(0.5 + 0.06 * longest, 3):.2f}"


def _label(card: _Card, lines: Sequence[_Line], width: int) -> str:
    title = span(card.title, WHITE, 12, bold=True)
    drawn = [_strip(title, card.note, Tone(WHITE, card.colour), port="head", width=width)]
    drawn += [_strip(span(text, FAINT, 9), note, labels.GREY) for text, note in card.facts]
    for n, line in enumerate(lines):
        code = span(line.text, line.tone.strong, _CODE_SIZE, bold=line.bold, font=CODE_FONT)
        drawn.append(_strip(code, line.note, line.tone, port=f"p{n}" if line.guest else None))
    return f"<{table(drawn, cellpadding=3, border=1, color=card.colour, bgcolor=WHITE)}>"


def _strip(left: str, note: str, tone: Tone, **attributes: object) -> str:
    """One filled cell, because two would show a seam."""
    right = cell(span(f"   {note}", tone.strong, 9), align="right") if note else ""
    halves = table([cell(left, align="left") + right], cellpadding=0)
    return cell(halves, bgcolor=tone.pale, **attributes)
