"""How one `loopfuse serve` is set up, and the checks that come before it binds anything."""

import hmac
import os
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from loopfuse_core.host import secret_is_set
from loopfuse_core.keys import Key

Network = IPv4Network | IPv6Network
LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1/128"))


class SettingsError(ValueError):
    """The processor cannot start as it was asked to. The message is for the operator."""


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise SettingsError(f"{text!r} is not an address: write HOST:PORT, as in 0.0.0.0:4317")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    listen: Address
    http: Address
    policy: Path | None
    store: str | None = field(repr=False)
    retention_days: float
    allowed_networks: tuple[Network, ...]
    allowed_hosts: tuple[str, ...]
    webhook: str | None = field(repr=False)
    tls_cert: Path | None
    tls_key: Path | None
    max_sessions: int
    idle_timeout_s: float
    max_request_bytes: int
    max_backlog_bytes: int

    def __post_init__(self) -> None:
        for address in (self.listen, self.http):
            if not (address.is_loopback or secret_is_set()):
                raise SettingsError(
                    f"{address} is beyond loopback, where apps cannot share this machine's secret. "
                    "Set LOOPFUSE_SECRET to the same value here and in each app "
                    "(make one with `openssl rand -hex 32`)."
                )
        if (self.tls_cert is None) != (self.tls_key is None):
            raise SettingsError("TLS needs both --tls-cert and --tls-key")
        if self.webhook and not self.webhook.startswith(("http://", "https://")):
            raise SettingsError("the webhook must be an http:// or https:// URL")


def parse_networks(text: str) -> tuple[Network, ...]:
    try:
        return tuple(ip_network(name, strict=False) for name in _split(text)) or LOOPBACK
    except ValueError as error:
        raise SettingsError(f"allowed networks: {error}") from None


def parse_hosts(text: str) -> tuple[str, ...]:
    return tuple(map(host_name, _split(text)))


def host_name(host_and_port: str) -> str:
    try:
        return urlsplit(f"//{host_and_port}").hostname or ""
    except ValueError:
        return ""


# Secrets come from the environment only: a flag would show in the list of processes.


def api_token(key: Key) -> str:
    return _secret("LOOPFUSE_TOKEN") or hmac.digest(key.api, b"token", "sha256").hex()


def webhook_secret(key: Key) -> str:
    return _secret("LOOPFUSE_WEBHOOK_SECRET") or hmac.digest(key.api, b"webhook", "sha256").hex()


def receiver_token() -> str:
    return _secret("LOOPFUSE_RECEIVER_TOKEN")


def bears(authorization: str, token: str) -> bool:
    """Whether the value of an Authorization header is this bearer token."""
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())


def _secret(name: str) -> str:
    return os.environ.get(name, "").strip()


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()
