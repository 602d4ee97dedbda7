"""Background responses, whose reply and usage come only when the app fetches them."""

import threading
import time
from typing import Any

from loopfuse.faults import contained
from loopfuse.gate import ModelCall
from loopfuse.openai.responses import RESPONSES
from loopfuse.recent import Recent
from loopfuse_core.message import fields

_UNFINISHED = ("queued", "in_progress")

_lock = threading.Lock()
_awaited: Recent[str, ModelCall] = Recent(1000)


def expect(call: ModelCall, response: Any) -> None:
    response = fields(response)
    if response.get("status") in _UNFINISHED:
        with _lock:
            _awaited.put(response["id"], call, time.time())


@contained
def fetched(response: Any) -> None:
    response = fields(response)
    if "id" not in response or response.get("status") in _UNFINISHED:
        return
    with _lock:
        call = _awaited.get(response["id"])
        _awaited.pop(response["id"])
    if call:
        call.amend(RESPONSES.read_reply(response))
