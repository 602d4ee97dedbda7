"""OTLP/HTTP, as protobuf or JSON."""

import asyncio
import gzip
import io
import zlib

import msgspec
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from loopfuse_processor.otlp_json import parse_traces
from loopfuse_processor.receiver.intake import RETRY_AFTER_S, Intake, TurnedAway

PROTOBUF, JSON = "application/x-protobuf", "application/json"
JSON_SHARE = 4
"""JSON may be a quarter of the size limit: parsed, it takes many times its size in memory."""
MAX_JSON_OBJECTS = 1_000_000
BODY_TIMEOUT_S = 30
_STATUS = {"overload": 503, "malformed": 400, "unauthenticated": 401, "too_large": 413}


class HttpReceiver:
    def __init__(self, intake: Intake, max_request_bytes: int) -> None:
        self._intake = intake
        self._max_bytes = max_request_bytes
        self._buffered_bytes = 0
        self._unpacking = asyncio.Lock()

    def routes(self) -> list[Route]:
        paths = ("/v1/traces", "/v1/metrics", "/v1/logs")
        return [Route(path, self._export, methods=["POST"]) for path in paths]

    async def _export(self, request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in (PROTOBUF, JSON):
            refusal = self._intake.refusal("malformed", f"send {PROTOBUF} or {JSON}")
            return _answer(Status(message=str(refusal)), JSON, 415)
        try:
            self._intake.authenticate(request.headers.get("authorization", ""))
            if request.scope["path"] != "/v1/traces":
                return _answer(ExportTraceServiceResponse(), kind)  # Every success is empty.
            return _answer(await self._intake.export(await self._read(request, kind)), kind)
        except TurnedAway as refusal:
            response = _answer(Status(message=str(refusal)), kind, _STATUS[refusal.reason])
            if refusal.reason == "overload":
                response.headers["Retry-After"] = str(RETRY_AFTER_S)
            return response

    async def _read(self, request: Request, kind: str) -> bytes:
        """The request as protobuf."""
        limit = self._max_bytes // JSON_SHARE if kind == JSON else self._max_bytes
        encoding = request.headers.get("content-encoding", "identity").lower()
        body = bytearray()
        try:
            await self._receive(request, body, limit)
            if (encoding, kind) == ("identity", PROTOBUF):
                return bytes(body)
            async with self._unpacking:  # One at a time bounds the memory that this takes.
                return await asyncio.to_thread(_unpack, bytes(body), encoding, kind, limit)
        except OverflowError as passed:
            message = f"over the limit of {passed}: send smaller batches"
            raise self._intake.refusal("too_large", message) from None
        except TimeoutError, ClientDisconnect:
            raise self._intake.refusal("malformed", "the body did not arrive") from None
        except (ValueError, RecursionError, OSError, EOFError, zlib.error) as error:
            raise self._intake.refusal("malformed", str(error)[:400]) from None
        finally:
            self._buffered_bytes -= len(body)

    async def _receive(self, request: Request, body: bytearray, limit: int) -> None:
        if int(request.headers.get("content-length", 0)) > limit:
            raise OverflowError(f"{limit:,} bytes, uncompressed")
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                self._buffered_bytes += len(chunk)
                if len(body) > limit:
                    raise OverflowError(f"{limit:,} bytes, uncompressed")
                if self._buffered_bytes > 2 * self._max_bytes:
                    raise self._intake.refusal("overload", "too many uploads at once")


def _unpack(body: bytes, encoding: str, kind: str, limit: int) -> bytes:
    if encoding == "gzip":
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        if len(body) > limit:
            raise OverflowError(f"{limit:,} bytes, uncompressed")
    elif encoding != "identity":
        raise ValueError("the only Content-Encoding taken is gzip")
    if kind == JSON:
        if body.count(b"{") + body.count(b"[") > MAX_JSON_OBJECTS:
            raise OverflowError(f"{MAX_JSON_OBJECTS:,} JSON objects")
        return parse_traces(msgspec.json.decode(body or b"{}")).SerializeToString()
    return body


def _answer(message: Message, kind: str, status: int = 200) -> Response:
    if kind == JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, media_type=kind)
    return Response(message.SerializeToString(), status, media_type=kind)
