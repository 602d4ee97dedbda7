"""Incidents posted to the operator's URL, signed, in a form that Slack takes as it is."""

import asyncio
import hmac
import html
import logging
import time
from contextlib import suppress

import httpx
import msgspec

from loopfuse_core.wire import SIGNATURE_HEADER
from loopfuse_processor.alerts import has_room, headline
from loopfuse_processor.records import Incident, IncidentView
from loopfuse_processor.telemetry.metrics import Metrics

MAX_QUEUED = 1_000
MAX_TEXT_CHARS = 3_000
SENDERS = 4
TIMEOUT_S = 10.0
RETRY_DELAYS_S = (0.5, 2, 10, 30, 60, 120)
_WORTH_RETRYING = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str, secret: str, metrics: Metrics) -> None:
        self._url = url
        self._secret = secret.encode()
        self._results = metrics.webhooks
        self._queue: asyncio.Queue[Incident] = asyncio.Queue()
        self._http = httpx.AsyncClient(timeout=TIMEOUT_S)
        self._senders = [asyncio.create_task(self._send_all()) for _ in range(SENDERS)]

    def add(self, view: IncidentView) -> None:
        if has_room(view, self._queue.qsize(), MAX_QUEUED):
            self._queue.put_nowait(view.incident)
        else:
            self._results["dropped"] += 1

    async def close(self, timeout_s: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._queue.join(), timeout_s)
        for sender in self._senders:
            sender.cancel()
        await self._http.aclose()

    async def _send_all(self) -> None:
        while True:
            incident = await self._queue.get()
            problem = await self._send(incident)
            self._results["failed" if problem else "ok"] += 1
            if problem:  # The URL is a secret, so it stays out of the log.
                log.warning("the webhook did not take incident %s: %s", incident.id, problem)
            self._queue.task_done()

    async def _send(self, incident: Incident) -> str | None:
        # Slack reads only `&`, `<` and `>` as markup that could mention a channel or hide a link.
        text = html.escape(headline(incident)[:MAX_TEXT_CHARS], quote=False)
        message = {"text": text, "mrkdwn": False, "unfurl_links": False, "incident": incident}
        body = msgspec.json.encode(message)
        for delay_s in RETRY_DELAYS_S:
            problem, may_retry = await self._post(body)
            if not may_retry:
                return problem
            await asyncio.sleep(delay_s)
        return (await self._post(body))[0]

    async def _post(self, body: bytes) -> tuple[str | None, bool]:
        sent = str(int(time.time()))
        mac = hmac.digest(self._secret, f"{sent}.".encode() + body, "sha256").hex()
        headers = {"Content-Type": "application/json", SIGNATURE_HEADER: f"t={sent},v1={mac}"}
        try:
            async with self._http.stream(
                "POST", self._url, content=body, headers=headers
            ) as answer:
                if answer.is_success:
                    return None, False
                may_retry = answer.is_server_error or answer.status_code in _WORTH_RETRYING
                return f"HTTP {answer.status_code}", may_retry
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return type(error).__name__, True
