"""The endpoint on which a process takes signed Orders from the processor."""

import ipaddress
import os
import secrets
import socket
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from loopfuse.faults import contained, logger
from loopfuse.kill_switch import orders
from loopfuse.recent import Recent
from loopfuse.runtime import Runtime
from loopfuse_core import host, wire

MAX_BODY_BYTES = 1 << 20
_MAX_CONNECTIONS = 32
_REMEMBERED_SIGNATURES = 4096
"""An older replay is harmless too: generations and run numbers make every Order idempotent."""

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@contained
def open_for(runtime: Runtime) -> KillSwitch | None:
    setting = os.environ.get("LOOPFUSE_KILL_SWITCH", "").strip() or "127.0.0.1"
    try:
        address, port = _parse(setting)
        if not (address.is_loopback or host.secret_is_set()):
            raise ValueError("binding beyond loopback needs LOOPFUSE_SECRET, on both sides")
        return KillSwitch(runtime, address, port)
    except (ValueError, OSError) as error:
        logger.error(
            "loopfuse: no kill switch on %r, so only the embedded Engine can stop a run: %s",
            setting,
            error,
        )
        return None


class KillSwitch(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, runtime: Runtime, address: Address, port: int) -> None:
        self.address_family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        super().__init__((str(address), port), _Handler, bind_and_activate=False)
        try:
            self._bind()
        except OSError:
            self.socket.close()
            raise
        self._runtime = runtime
        self._seen: Recent[str, None] = Recent(_REMEMBERED_SIGNATURES)
        self._room = threading.Semaphore(_MAX_CONNECTIONS)
        if address.is_unspecified:
            address = ipaddress.ip_address(socket.gethostbyname(socket.gethostname()))
        ip = f"[{address}]" if address.version == 6 else address
        # The last part keeps an Order from working on a later process that gets the same port.
        self.endpoint = f"{ip}:{self.server_address[1]}/{secrets.token_hex(4)}"
        threading.Thread(
            target=self.serve_forever, name="loopfuse-kill-switch", daemon=True
        ).start()

    def take(self, body: bytes, signature: str) -> tuple[HTTPStatus, bytes]:
        runtime, now = self._runtime, time.time()
        if runtime.is_inherited:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"forking"  # The retry reaches the parent.
        try:
            order = wire.open_order(body, signature, runtime.keys, target=self.endpoint, now=now)
        except wire.Refused as refused:
            runtime.count_refusal("callback", refused.cause)
            return HTTPStatus.UNAUTHORIZED, refused.cause.encode()
        with runtime.lock:
            mac = signature.rpartition(",")[2]
            if mac not in self._seen:
                self._seen.put(mac, None, now)
                return HTTPStatus.OK, orders.obey(runtime, order)
        runtime.count_refusal("callback", "replayed")
        return HTTPStatus.CONFLICT, b"replayed"

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def abandon(self) -> None:
        self.socket.close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("loopfuse: a callback's connection failed", exc_info=True)

    def _bind(self) -> None:
        try:
            self.server_bind()
        except OSError:
            # The workers of one server share a setting, and only the first gets a fixed port.
            self.server_address = self.server_address[0], 0
            self.server_bind()
        self.server_activate()


class _Handler(BaseHTTPRequestHandler):
    server: KillSwitch
    timeout = 2
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path != wire.ORDERS_PATH:
            status, body = HTTPStatus.NOT_FOUND, b""
        elif not length.isdecimal():
            status, body = HTTPStatus.LENGTH_REQUIRED, b""
        elif int(length) > MAX_BODY_BYTES:
            status, body = HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"an Order is at most 1 MiB"
        else:
            signature = self.headers.get(wire.SIGNATURE_HEADER, "")
            status, body = self.server.take(self.rfile.read(int(length)), signature)
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string())  # The processor corrects for our clock.
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The app's stderr is not ours."""


def _parse(setting: str) -> tuple[Address, int]:
    """`ip`, `ip:port` or `[ip]:port`."""
    bare_ipv6 = setting.count(":") > 1 and not setting.startswith("[")
    parts = urlsplit(f"//[{setting}]" if bare_ipv6 else f"//{setting}")
    name = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
    return ipaddress.ip_address(name or ""), parts.port or 0
