"""Which earlier call does this one continue?

A bare loop over a client has no ids and no root span, so the history is all there is. Each reply
is indexed by its tool-call ids, or else its text, and found again when a later request holds it.
Where that could be either of two conversations, it is neither.
"""

from itertools import islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from loopfuse.request import Request
from loopfuse.sessions.links import Links, Turn
from loopfuse.sessions.state import Session
from loopfuse.sessions.tail import Exchange, Tail
from loopfuse_core.history import StepReader
from loopfuse_core.message import Message

_DISTINCTIVE_TEXT = 40
"""Shorter replies, such as "Done." or a label, are given to many conversations."""
_DISTINCTIVE_ID = 12
"""Shorter ids are counters, which some servers start again for each reply."""
_CATCH_UP_UNNAMED = 8
_CATCH_UP_NAMED = 32
"""How many turns back to look when other workers have served the latest ones."""
_MOST_ADDED_MESSAGES = 8
_PROMPT_HEAD = 16
_MOST_SCRATCHPADS = 8
_id_and_name = attrgetter("id", "name")


class Link(Struct):
    parent: Turn | None
    exchanges: list[Exchange]
    """Oldest first. The first is the parent's, if there is one."""


def reply_keys(reply: Message) -> list[int]:
    # Not the arguments, which frameworks parse and write out again.
    return list(map(hash, map(_id_and_name, reply.calls))) or [hash(reply.text.strip())]


def prompt_key(prompt: Message) -> tuple[str, int]:
    return "prompt", hash(prompt.text[:_PROMPT_HEAD])


class Search(Struct):
    links: Links
    reader: StepReader
    request: Request
    tail: Tail
    own: Turn | None
    """This thread's or task's last turn."""
    within: Session | None
    """The session, if it is known already."""

    def link(self) -> Link:
        if self.own and not (self.own.reply and self.within in (None, self.own.session)):
            self.own = None
        if self.request.previous_id or self.request.conversation:
            return self._kept_by_provider()
        if len(self.tail.marks) < 2:
            return self._by_scratchpad() or Link(None, [])
        link = self._by_reply()
        return link if link.parent else self._by_growth() or self._by_scratchpad() or link

    def _kept_by_provider(self) -> Link:
        previous_id, own, within = self.request.previous_id, self.own, self.within
        if not previous_id:
            parent = within.latest if within else None
        elif own and previous_id in own.keys:
            parent = own
        else:
            parent = _one_conversation(self.links.alike(previous_id, within))
        if not (parent and parent.reply):
            return Link(None, [])
        answers = [each for each in self.request.history() if each.role in ("user", "tool")]
        return Link(parent, [Exchange(parent.reply, answers[::-1])])

    def _by_reply(self) -> Link:
        unseen: list[Exchange] = []
        afterword: list[Message] = []
        depth = _CATCH_UP_NAMED if self.within and self.within.latest else _CATCH_UP_UNNAMED
        exchanges = self.tail.exchanges()
        for exchange, before in islice(exchanges, depth):
            if parent := self._author_of(exchange.reply, before):
                # An app may store a reply's parallel calls as one message each.
                apart = len(parent.reply.calls) - len(exchange.reply.calls) if parent.reply else 0
                for earlier, _ in islice(exchanges, apart) if apart > 0 else ():
                    if earlier.reply.calls and reply_keys(earlier.reply)[0] in parent.keys:
                        calls = earlier.reply.calls + exchange.reply.calls
                        answers = earlier.answers + exchange.answers
                        exchange = Exchange(replace(earlier.reply, calls=calls), answers)
                if not exchange.answers:
                    exchange = Exchange(exchange.reply, afterword)
                return Link(parent, [exchange, *unseen])
            if before == 1 and not exchange.reply.calls:
                # The app's own words: the start of the next reply, or else the result.
                afterword = [Message("user", exchange.reply.text)]
                continue
            unseen.insert(0, exchange)
            if not _id_of(unseen[-1].reply):
                break  # It may be a worked example, and is no sign of another worker.
        return Link(None, unseen[-1:])

    def _author_of(self, reply: Message, before: int) -> Turn | None:
        key = reply_keys(reply)[-1]
        alike = self.links.alike(key, self.within)
        own = self.own if self.own and key in self.own.keys else None
        if not (alike or own):
            return None
        near = own or self.within
        has_no_rival = len(alike) == 1 and own in (None, alike[0]) and _id_of(reply)
        if near and has_no_rival and _agree(alike[0].context, self.tail.context(before, 1)):
            return alike[0]
        context = self.tail.context(before)
        if own and _agree(own.context, context):
            return own
        if agreeing := [turn for turn in alike if _agree(turn.context, context)]:
            return _one_conversation([turn for turn in agreeing if not turn.judged] or agreeing)
        # The messages before the reply were trimmed or summarised: the reply alone must do.
        turn = _one_conversation(alike)
        if not (turn and turn.reply) or self._is_sent_again(turn):
            return None
        if not reply.calls:
            return turn if near and len(reply.text) >= _DISTINCTIVE_TEXT else None
        key_of = self.reader.call_key
        made = {key_of(call.name, call.arguments) for call in turn.reply.calls}
        same_call = key_of(reply.calls[-1].name, reply.calls[-1].arguments) in made
        return turn if same_call and (near or len(_id_of(reply)) >= _DISTINCTIVE_ID) else None

    def _by_growth(self) -> Link | None:
        """This thread's last request with more added, though its reply was edited or left out."""
        own = self.own
        if not (own and own.reply and own.context) or own.judged or self._is_sent_again(own):
            return None
        added: list[Message] = []
        while len(added) < _MOST_ADDED_MESSAGES and (message := self.tail.at(len(added))):
            added.insert(0, message)
            if self.tail.context(len(added)) == own.context:
                exchange = _exchange_in(added, own.reply)
                return Link(own, [exchange]) if exchange else None
        return None

    def _by_scratchpad(self) -> Link | None:
        """The whole run is one prompt, which grows by each reply and its result."""
        prompt = self.tail.newest
        if not prompt or prompt.role != "user":
            return None
        if self.own and (link := _extends(self.own, prompt.text)):
            return link
        # `wait_for` and `to_thread` make each call in a context of its own.
        if not (alike := self.links.alike(prompt_key(prompt), self.within)[-_MOST_SCRATCHPADS:]):
            return None
        links = [
            link for turn in alike if not turn.judged and (link := _extends(turn, prompt.text))
        ]
        return links[0] if len(links) == 1 else None

    def _is_sent_again(self, turn: Turn) -> bool:
        return turn.size == self.request.size and turn.context == self.tail.marks


def _exchange_in(added: list[Message], said: Message) -> Exchange | None:
    """The messages that an app added after the reply `said`, as one exchange."""
    kept = [each for each in added if each.role == "assistant"]
    answers = [each for each in added if each.role != "assistant"]
    if len(kept) > 1:
        return None
    if kept and kept[0].calls:
        return Exchange(kept[0], answers)
    # With no message of its own, the result is whatever was written into the reply.
    return Exchange(said, answers or [Message("user", kept[0].text.replace(said.text, "", 1))])


def _id_of(reply: Message) -> str:
    return reply.calls[-1].id if reply.calls else ""


def _one_conversation(turns: list[Turn]) -> Turn | None:
    """The latest, unless they are from several sessions."""
    return turns[-1] if len({turn.session for turn in turns}) == 1 else None


def _agree(then: tuple[int, ...], now: tuple[int, ...]) -> bool:
    """Whether these follow the same messages. A sliding window may have cut the oldest."""
    return bool(now) and then[: len(now)] == now


def _extends(turn: Turn, prompt: str) -> Link | None:
    length, digest = turn.prompt
    if not (0 < length < len(prompt) and turn.reply and (said := turn.reply.text.strip())):
        return None
    _, found, observation = prompt[length:].partition(said)
    if not found or hash(prompt[:length]) != digest:
        return None
    return Link(turn, [Exchange(turn.reply, [Message("user", observation)])])
