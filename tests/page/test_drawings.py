from loopfuse_core.step import ErrorClass
from loopfuse_core.timeline import Mark
from loopfuse_processor.records import CostPoint
from loopfuse_processor.web import drawings


def mark(turn, *tools, branch=0, stale=False):
    return Mark(turn, 0.0, branch, "", tools, hash(tools), stale, ErrorClass.NONE, 10, None)


def moves(marks):
    edges = drawings.call_graph(marks).edges
    return {(edge.source.tools, edge.target.tools): (edge.times, edge.is_stuck) for edge in edges}


def test_a_cycle_is_a_pattern_of_letters_and_a_ring_of_stuck_edges():
    tools = ["plan", *["ask", "tell"] * 3]
    marks = [mark(turn, tool, stale=turn > 3) for turn, tool in enumerate(tools, 1)]
    assert "".join(column.letter for column in drawings.timeline(marks, []).columns) == "ABCBCBC"
    assert moves(marks) == {
        ("plan", "ask"): (1, False),
        ("ask", "tell"): (3, True),
        ("tell", "ask"): (2, True),
    }


def test_branches_that_take_turns_are_not_joined():
    marks = [mark(1, "a", "a"), mark(2, "b", branch=7), mark(3, "c"), mark(4, "b", branch=7)]
    assert set(moves(marks)) == {("a ×2", "c"), ("b", "b")}


def test_a_crowded_graph_keeps_the_busiest():
    marks = [mark(turn, f"tool{min(turn, 20)}") for turn in range(1, 30)]
    graph = drawings.call_graph(marks)
    assert (len(graph.nodes), graph.left_out) == (drawings.MAX_NODES, 20 - drawings.MAX_NODES)
    assert graph.nodes[-1].lane.tools == "tool20"


def test_the_curve_falls_back_to_tokens_and_then_to_nothing():
    curve = drawings.cost_curve([CostPoint(1, 100, 0.0), CostPoint(2, 400, 0.0)], [])
    assert not curve.in_dollars
    assert curve.points.split()[-1] == f"{curve.right:.1f},{curve.top:.1f}"
    assert drawings.cost_curve([CostPoint(2, 0, 0.0)], []) is None
