"""`deadlock`: a cycle in the wait-for graph, or a wait on something that shows no life."""

from collections.abc import Iterator
from dataclasses import dataclass

from loopfuse_core.step import Wait

NAME = "deadlock"
MOST_WAITS = 1024
"""Open at once in one session. Further ones are not watched."""

Node = tuple[str, str, str]
"""A scope, a session, and an agent of it or else the empty string."""


@dataclass(slots=True, eq=False)
class OpenWait[Owner]:
    owner: Owner
    id: int
    waiter: Node
    target: Node
    limit_s: float | None
    quiet_since: float | None = None
    """On the clock of `expired`, since writers' clocks differ. None until it next looks."""


class WaitGraph[Owner]:
    def __init__(self) -> None:
        self._by_session: dict[tuple[str, str], dict[int, OpenWait[Owner]]] = {}
        self.by_target: dict[Node, set[OpenWait[Owner]]] = {}

    def open(
        self, owner: Owner, scope: str, session: str, wait: Wait, limit_s: float | None
    ) -> str | None:
        """Add a wait, unless it would close a cycle: then describe that."""
        waiter = (scope, session, wait.agent)
        target = (scope, session, wait.target) if wait.agent else (scope, wait.target, "")
        self.close(scope, session, wait.id)
        self.saw_life(waiter)
        waiting = dict(self._waiting_on(waiter))
        if target in waiting:
            ring = [waiter, target]
            while ring[-1] != waiter:
                ring.append(waiting[ring[-1]])
            return f"Each waits for the next: {' -> '.join(map(_name, ring[:12]))}."
        waits = self._by_session.setdefault((scope, session), {})
        if len(waits) < MOST_WAITS:
            waits[wait.id] = OpenWait(owner, wait.id, waiter, target, wait.limit_s or limit_s)
            self.by_target.setdefault(target, set()).add(waits[wait.id])
        return None

    def close(self, scope: str, session: str, wait_id: int) -> None:
        waits = self._by_session.get((scope, session), {})
        if (wait := waits.pop(wait_id, None)) is None:
            return
        if not waits:
            del self._by_session[scope, session]
        self.by_target[wait.target].remove(wait)
        if not self.by_target[wait.target]:
            del self.by_target[wait.target]
        self.saw_life(wait.waiter)

    def close_all(self, scope: str, session: str) -> None:
        for wait_id in list(self._by_session.get((scope, session), ())):
            self.close(scope, session, wait_id)

    def saw_step(self, scope: str, session: str, agent: str) -> None:
        """A Step that names no agent may be that of any one that is waited for."""
        waits = () if agent else self._by_session.get((scope, session), {}).values()
        for node in {(scope, session, agent), *(wait.target for wait in waits if wait.target[2])}:
            self.saw_life(node)

    def saw_life(self, node: Node) -> None:
        """Whoever waits on this node, directly or through others, waits on live work."""
        for start in {node, (node[0], node[1], "")} & self.by_target.keys():
            for reached, _ in self._waiting_on(start):
                for wait in self.by_target.get(reached, ()):
                    wait.quiet_since = None

    def expired(self, now: float) -> list[tuple[OpenWait[Owner], str]]:
        overdue = []
        for waits in self._by_session.values():
            for wait in waits.values():
                if wait.quiet_since is None:
                    wait.quiet_since = now
                elif wait.limit_s and now - wait.quiet_since >= wait.limit_s:
                    waiter, target = _name(wait.waiter), _name(wait.target)
                    silence = f"which showed no sign of life for {wait.limit_s:g} s"
                    overdue.append((wait, f"{waiter} waits for {target}, {silence}."))
        return overdue

    def _waiting_on(self, node: Node) -> Iterator[tuple[Node, Node]]:
        """This node and all that wait on it, each with the next node on its way there."""
        reached, queue = {node}, [(node, node)]
        for current, following in queue:
            yield current, following
            for wait in self.by_target.get(current, ()):
                if wait.waiter not in reached:
                    reached.add(wait.waiter)
                    queue.append((wait.waiter, current))


def _name(node: Node) -> str:
    return node[2] or node[1]
