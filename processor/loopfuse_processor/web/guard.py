"""Who may use the API and the page.

A program sends the bearer token. A browser follows a link that works once, and gets a cookie. Both
link and cookie are passes: an expiry, signed with the token, so the token itself is never in a URL.
"""

import hmac
import secrets
import time
from collections.abc import Collection
from ipaddress import ip_address

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loopfuse_processor.settings import bears, host_name
from loopfuse_processor.telemetry.metrics import Tally

COOKIE = "loopfuse"
LINK_LIFETIME_S = 15 * 60
COOKIE_LIFETIME_S = 12 * 3600
_OPEN_PATHS = ("/healthz", "/metrics", "/v1/traces", "/v1/metrics", "/v1/logs")
"""Probes, scrapers and exporters use any name for this host. OTLP has a token of its own."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # With no-referrer, our own forms would send no Origin.
    "Cache-Control": "no-store",
}
_REFUSALS = {
    "host": (403, "This host name is not allowed: add it to LOOPFUSE_ALLOWED_HOSTS."),
    "origin": (403, "Requests from another origin are not allowed."),
    "token": (401, "Send the bearer token, or get a fresh link to the page from `loopfuse page`."),
}


class Passes:
    def __init__(self, token: str) -> None:
        self.token = token
        self._spent: dict[str, int] = {}

    def link(self) -> str:
        return "/?token=" + self._issue("link", LINK_LIFETIME_S)

    def exchange(self, link: str) -> str | None:
        """A cookie for a link's pass, the first time that it is shown."""
        now = time.time()
        self._spent = {spent: until for spent, until in self._spent.items() if until > now}
        if link in self._spent or not self.is_valid("link", link):
            return None
        self._spent[link] = int(now) + LINK_LIFETIME_S + 1
        return self._issue("cookie", COOKIE_LIFETIME_S)

    def is_valid(self, use: str, given: str) -> bool:
        claim, _, mac = given.rpartition(".")
        is_ours = hmac.compare_digest(mac.encode(), self._mac(use, claim).encode())
        return is_ours and int(claim.partition(".")[0]) > time.time()

    def _issue(self, use: str, lifetime_s: int) -> str:
        claim = f"{int(time.time()) + lifetime_s}.{secrets.token_hex(4)}"
        return f"{claim}.{self._mac(use, claim)}"

    def _mac(self, use: str, claim: str) -> str:
        return hmac.digest(self.token.encode(), f"{use}.{claim}".encode(), "sha256")[:16].hex()


class Guard:
    def __init__(
        self, app: ASGIApp, passes: Passes, hosts: Collection[str], refused: Tally
    ) -> None:
        self._app = app
        self._passes = passes
        self._hosts = {"localhost", *hosts}
        self._refused = refused

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._intercept(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        is_open = request.scope["path"] in _OPEN_PATHS
        if is_open and origin is None:
            return None
        if not self._is_allowed(host_name(host)):
            return self._refuse(request, "host")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return self._refuse(request, "origin")
        if is_open or bears(request.headers.get("authorization", ""), self._passes.token):
            return None
        if cookie := self._passes.exchange(request.query_params.get("token", "")):
            return _sign_in(request, cookie)
        if not self._passes.is_valid("cookie", request.cookies.get(COOKIE, "")):
            return self._refuse(request, "token")
        # SameSite ignores ports, so a change needs the browser's word for where it came from.
        if origin is None and request.method not in ("GET", "HEAD"):
            return self._refuse(request, "origin")
        return None

    def _is_allowed(self, name: str) -> bool:
        """An IP address is always safe: a page on another site can rebind only a name."""
        try:
            ip_address(name)
        except ValueError:
            return name in self._hosts
        return True

    def _refuse(self, request: Request, reason: str) -> Response:
        self._refused[reason] += 1
        status, message = _REFUSALS[reason]
        headers = {"WWW-Authenticate": "Bearer"} if reason == "token" else None
        if request.scope["path"].startswith("/api/"):
            return JSONResponse({"error": message}, status, headers)
        return PlainTextResponse(message, status, headers)


def _sign_in(request: Request, cookie: str) -> Response:
    response = RedirectResponse("/", 303)
    schemes = (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        COOKIE,
        cookie,
        COOKIE_LIFETIME_S,
        secure="https" in schemes,
        httponly=True,
        samesite="strict",
    )
    return response
