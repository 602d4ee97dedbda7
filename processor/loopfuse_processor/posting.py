"""One small HTTP POST to an IP address: no name, proxy or redirect can send it elsewhere.

A full client takes several times the CPU, and tens of turns of an event loop that is busy with
spans, each of which a kill would wait for.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import h11

from loopfuse_processor.settings import Address

MAX_ANSWER_BYTES = 8_192


class Answer(NamedTuple):
    status: int
    date: str
    body: bytes


async def post(address: Address, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
    """Raises OSError if no answer comes that can be read."""
    http = h11.Connection(h11.CLIENT)
    fields = {"Host": str(address), "Content-Length": str(len(body)), "Connection": "close"}
    head = h11.Request(method="POST", target=path, headers=[*fields.items(), *headers.items()])
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(http.send(head) + http.send(h11.Data(body)))
        return await _read(http, reader)
    except h11.ProtocolError as error:
        raise ConnectionError(f"no HTTP answer: {error}") from None
    finally:
        writer.transport.abort()


async def _read(http: h11.Connection, reader: asyncio.StreamReader) -> Answer:
    status, date, body, room = 0, b"", b"", MAX_ANSWER_BYTES
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Response):
            status, date = event.status_code, dict(event.headers).get(b"date", b"")
        elif isinstance(event, h11.Data):
            body += event.data
        elif room <= 0:
            raise ConnectionError(f"an answer of over {MAX_ANSWER_BYTES:,} bytes")
        elif event is h11.NEED_DATA:
            data = await reader.read(room)
            http.receive_data(data)
            room -= len(data)
    return Answer(status, date.decode(errors="replace"), body)
