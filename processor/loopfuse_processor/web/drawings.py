"""The geometry of a session's three pictures. The templates turn it into HTML and SVG."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from string import ascii_uppercase
from typing import NamedTuple

from loopfuse_core.timeline import Mark
from loopfuse_core.verdict import Action, Verdict
from loopfuse_processor.records import CostPoint

MAX_NODES = 12
_LETTERS = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]


class Lane(NamedTuple):
    agent: str
    tools: str
    """Empty for a turn with no calls."""


class Column(NamedTuple):
    mark: Mark
    lane: Lane
    letter: str
    """The same for like actions."""
    verdict: Verdict | None
    is_evidence: bool


class Timeline(NamedTuple):
    lanes: list[Lane]
    columns: list[Column]
    last_verdict: Verdict | None
    """One that fell after the last Step, as a budget's does."""


def timeline(marks: Sequence[Mark], verdicts: Sequence[Verdict]) -> Timeline:
    """A lane for each tool and a letter for each action: a loop is a pattern of letters."""
    letters = dict(zip(dict.fromkeys(mark.action for mark in marks), _LETTERS, strict=False))
    gravest = {(v.branch, v.turn): v for v in sorted(verdicts, key=_rung)}
    latest = verdicts[-1] if verdicts else None
    columns = [
        Column(
            mark,
            _lane(mark),
            letters[mark.action],
            gravest.get((mark.branch, mark.turn)),
            latest is not None
            and latest.branch == mark.branch
            and mark.turn in latest.evidence.turns,
        )
        for mark in marks
    ]
    is_later = latest and marks and latest.turn > marks[-1].turn
    lanes = list(dict.fromkeys(column.lane for column in columns))
    return Timeline(lanes, columns, latest if is_later else None)


class Node(NamedTuple):
    lane: Lane
    y: int
    turns: int
    is_stuck: bool


class Edge(NamedTuple):
    source: Lane
    target: Lane
    path: str
    label_x: float
    label_y: float
    times: int
    is_stuck: bool


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    left_out: int
    height: int
    width: int = 520
    node_x: int = 140
    node_width: int = 240
    node_height: int = 40


def call_graph(marks: Sequence[Mark]) -> Graph:
    """What followed what. Moves down the page go on the left, and moves back on the right."""
    turns = Counter(map(_lane, marks))
    busiest = dict(turns.most_common(MAX_NODES))
    stale = Counter(_lane(mark) for mark in marks if mark.stale)
    nodes = {
        lane: Node(lane, 36 + 60 * row, turns[lane], 2 * stale[lane] >= turns[lane])
        for row, lane in enumerate(lane for lane in turns if lane in busiest)
    }
    graph = Graph(list(nodes.values()), [], len(turns) - len(nodes), 12 + 60 * len(nodes))
    moves, stale_moves = _moves(marks)
    for (source, target), times in moves.items():
        if source in nodes and target in nodes:
            is_stuck = 2 * stale_moves[source, target] >= times
            arc = _arc(graph, nodes[source].y, nodes[target].y)
            graph.edges.append(Edge(source, target, *arc, times, is_stuck))
    return graph


class Curve(NamedTuple):
    points: str
    in_dollars: bool
    """False where no price is known, and tokens are drawn instead."""
    last: CostPoint
    flags: list[tuple[float, Verdict]]
    """Each verdict, at its x."""
    width: int = 520
    height: int = 260
    left: int = 70
    right: int = 500
    top: int = 26
    bottom: int = 232


def cost_curve(points: Sequence[CostPoint], verdicts: Sequence[Verdict]) -> Curve | None:
    if not points or not (points[-1].turn and (points[-1].tokens or points[-1].cost_usd)):
        return None
    last = points[-1]
    frame = Curve("", last.cost_usd > 0, last, [])

    def x(turn: int) -> float:
        return round(frame.left + (frame.right - frame.left) * min(turn / last.turn, 1), 1)

    def y(point: CostPoint) -> float:
        share = point.cost_usd / last.cost_usd if frame.in_dollars else point.tokens / last.tokens
        return round(frame.bottom - (frame.bottom - frame.top) * share, 1)

    line = " ".join(f"{x(point.turn)},{y(point)}" for point in (CostPoint(0, 0, 0), *points))
    return frame._replace(points=line, flags=[(x(v.turn), v) for v in verdicts if v.turn])


def _lane(mark: Mark) -> Lane:
    counts = Counter(mark.tools).items()
    return Lane(mark.agent, " + ".join(name if n == 1 else f"{name} ×{n}" for name, n in counts))


def _rung(verdict: Verdict) -> int:
    return list(Action).index(verdict.action)


Moves = Counter[tuple[Lane, Lane]]


def _moves(marks: Sequence[Mark]) -> tuple[Moves, Moves]:
    """All moves within each branch, and those that brought nothing new."""
    moves: Moves = Counter()
    stale: Moves = Counter()
    previous: dict[int, Lane] = {}
    for mark in marks:
        if mark.branch in previous:
            move = previous[mark.branch], _lane(mark)
            moves[move] += 1
            stale[move] += mark.stale
        previous[mark.branch] = _lane(mark)
    return moves, stale


def _arc(graph: Graph, start: int, end: int) -> tuple[str, float, float]:
    """A path between the sides of two nodes, and where its label goes."""
    side, x = (-1, graph.node_x) if end > start else (1, graph.node_x + graph.node_width)
    reach = side * min(36 + abs(end - start) / 3, 150)
    # Arrows leave and arrive at different heights, which also opens a node's loop to itself.
    start, end = start - side * 11, end + side * 11
    path = f"M{x},{start} C{x + reach},{start} {x + reach},{end} {x + side * 2},{end}"
    return path, x + 0.75 * reach + side * 18, (start + end) / 2 + 4
