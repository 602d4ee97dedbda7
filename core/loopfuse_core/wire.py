"""What crosses between app and processor: Reports on spans one way, Orders over HTTP the other."""

import hmac
from typing import Any

import msgspec
from msgspec import Struct
from pybase64 import b64decode, b64encode_as_string

from loopfuse_core import SCOPE_NAME as SCOPE_NAME
from loopfuse_core.keys import KEY_ID_BYTES, MAC_BYTES, Key, Keyring
from loopfuse_core.step import Ending, Gap, Opening, Spend, Step, Wait
from loopfuse_core.verdict import Verdict

SESSION_ID = "loopfuse.session.id"
REPORT = "loopfuse.report"
COST_USD = "loopfuse.cost.usd"
USAGE_ESTIMATED = "loopfuse.usage.estimated"

ORDERS_PATH = "/loopfuse/v1/orders"
SIGNATURE_HEADER = "Loopfuse-Signature"
ORDER_LIFETIME_S = 300
"""How far an Order's time may lie from the receiver's, either way: clocks do differ."""
HELLO_INTERVAL_S = 10
HELLO_FRESH_S = 3 * HELLO_INTERVAL_S

_KEY_ID = slice(KEY_ID_BYTES)
_MAC = slice(KEY_ID_BYTES, KEY_ID_BYTES + MAC_BYTES)
_BODY = slice(KEY_ID_BYTES + MAC_BYTES, None)

AnyEvent = Step | Spend | Opening | Wait | Ending | Gap | Verdict


class Refused(ValueError):
    """A signed message that is not to be trusted. `cause` is a short word, fit for a label."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class Origin(Struct, frozen=True, array_like=True, gc=False):
    """One process's part in one session."""

    scope: str
    """`service.namespace`, else `service.name`. A session is a scope and an id."""
    session: str
    service: str
    task_type: str
    endpoint: str
    """The kill switch as `ip:port/instance`; empty if it could not be opened."""
    writer: int
    """Random, for this session in this process."""

    def pack(self) -> bytes:
        return _encode(self)


class Report(Struct, frozen=True, array_like=True, gc=False):
    """Consecutive events of one session, as one process saw them."""

    packed_origin: bytes
    """The same in each of a writer's Reports, so a receiver need unpack only the first."""
    run: int
    """The writer's own count of this session's runs, which a Stop must name."""
    seq: int
    """The number of the first event. A writer counts from 0."""
    floor: int
    """Events numbered below this are not worth waiting for: they come late, or never."""
    events: tuple[AnyEvent, ...]

    def origin(self) -> Origin:
        try:
            return _decode_origin(self.packed_origin)
        except msgspec.DecodeError, UnicodeError:
            raise Refused("malformed") from None


class Hello(Struct, frozen=True, tag="hello"):
    """Proves the callback path before it is needed."""

    policy: dict[str, Any]
    """In the policy file's own structure."""


class Stop(Struct, frozen=True, tag="stop"):
    scope: str
    session: str
    generation: int
    """Grows with each Stop and Resume of a session, so a late one undoes nothing."""
    writer: int
    run: int
    """With `writer`, from the target's latest Report. An operator's stop holds for any run."""
    verdict: Verdict


class Resume(Struct, frozen=True, tag="resume"):
    scope: str
    session: str
    generation: int


class Breaker(Struct, frozen=True, tag="breaker"):
    """A tool fails across sessions: refuse its calls for a while. Zero closes the breaker."""

    tool: str
    generation: int
    open_for_s: float


Order = Hello | Stop | Resume | Breaker


class Greeting(Struct, frozen=True):
    """An app's answer to a Hello."""

    version: str
    patched: tuple[str, ...]


_encode = msgspec.msgpack.Encoder().encode
_decode_report = msgspec.msgpack.Decoder(Report).decode
_decode_origin = msgspec.msgpack.Decoder(Origin).decode
_decode_order = msgspec.json.Decoder(Order).decode


def seal_report(report: Report, key: Key) -> str:
    """The value of the REPORT attribute: base64, since not every exporter takes bytes."""
    body = _encode(report)
    return b64encode_as_string(key.id + _report_mac(key, body) + body)


def open_report(sealed: str | bytes, keys: Keyring) -> tuple[Report, Key]:
    """A Report, and the key that its sender holds."""
    try:
        raw = b64decode(sealed, None, True)
    except ValueError:
        raise Refused("malformed") from None
    key = keys.by_id.get(raw[_KEY_ID])
    if key is None:
        raise Refused("unknown_key")
    body = raw[_BODY]
    if not hmac.compare_digest(raw[_MAC], _report_mac(key, body)):
        raise Refused("bad_signature")
    try:
        return _decode_report(body), key
    except msgspec.DecodeError, UnicodeError:
        raise Refused("malformed") from None


def seal_order(order: Order, key: Key, *, target: str, now: float) -> tuple[bytes, str]:
    """The body and the signature header for the endpoint `target`. Seal each retry anew."""
    body, sent = msgspec.json.encode(order), f"{now:.6f}"
    return body, f"{key.id.hex()},{sent},{_order_mac(key, target, sent, body)}"


def open_order(body: bytes, signature: str, keys: Keyring, *, target: str, now: float) -> Order:
    try:
        key_id, sent, mac = signature.split(",")
        key, age_s = keys.by_id.get(bytes.fromhex(key_id)), now - float(sent)
    except ValueError:
        raise Refused("unsigned") from None
    if key is None:
        raise Refused("unknown_key")
    if not (signature.isascii() and hmac.compare_digest(mac, _order_mac(key, target, sent, body))):
        raise Refused("bad_signature")
    if not abs(age_s) <= ORDER_LIFETIME_S:
        raise Refused("expired")
    try:
        order: Order = _decode_order(body)
    except msgspec.DecodeError, UnicodeError:
        raise Refused("malformed") from None
    return order


def _report_mac(key: Key, body: bytes) -> bytes:
    mac = key.reports.copy()
    mac.update(body)
    return mac.digest()


def _order_mac(key: Key, target: str, sent: str, body: bytes) -> str:
    return hmac.digest(key.orders, f"{target}\n{sent}\n".encode() + body, "sha256").hex()
