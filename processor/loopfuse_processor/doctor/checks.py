"""The four checks, each with how to mend it. One that rests on a failed one is not made."""

import os
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from loopfuse_core import host
from loopfuse_core.keys import Keyring
from loopfuse_core.wire import Refused, open_report
from loopfuse_processor.client import ApiError, Client
from loopfuse_processor.doctor.app import Probe, ProbeFailed, running_probe
from loopfuse_processor.records import EndpointStatus, Status

_POLL_S = 0.1
_SAME_SECRET = "Set LOOPFUSE_SECRET to the same value for the app and the processor."
_OPEN_THE_WAY = (
    "Set LOOPFUSE_KILL_SWITCH to an IP address of the app's that the processor can reach (in "
    "Kubernetes, the pod's), and let that traffic through firewalls and network policies."
)


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "failed", "unknown"]
    seen: str
    mend: str = ""


def examine(client: Client, wait_s: float) -> Iterator[Finding]:
    keys = host.load_keys()
    before = _ask(client)
    try:
        with running_probe() as probe:
            yield _libraries(probe)
            yield from _path(probe, keys, client, before, wait_s)
    except ProbeFailed as error:
        mend = "Install loopfuse in the app's own environment, and check its OTEL_* settings."
        yield Finding("libraries", "failed", f"The probe did not run: {error}", mend)
        yield from _not_made("spans", "keys", "callback")


def _libraries(probe: Probe) -> Finding:
    if not probe.patched:
        mend = "Run the doctor in the app's environment, or install one of them."
        return Finding("libraries", "failed", "Neither openai nor langchain is installed.", mend)
    if missed := [library for library, is_patched in probe.patched.items() if not is_patched]:
        seen = f"A call through {' and '.join(missed)} made no span of loopfuse's."
        mend = (
            "Unset OTEL_SDK_DISABLED and any limit on span attributes, and take loopfuse out of "
            "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS."
        )
        return Finding("libraries", "failed", f"{seen} {probe.complaints}".strip(), mend)
    return Finding("libraries", "ok", f"Patched: {', '.join(probe.patched)}.")


def _path(
    probe: Probe, keys: Keyring, client: Client, before: Status | ApiError, wait_s: float
) -> Iterator[Finding]:
    if isinstance(before, ApiError):
        yield from _no_answer(before)
        return
    if probe.report is None:
        yield from _not_made("spans")
        yield _keys(keys, before, accepted=False)
        yield from _not_made("callback")
        return
    try:
        target = open_report(probe.report, keys)[0].origin().endpoint
    except Refused as refused:
        yield from _unreadable(refused)
        return
    status, endpoint = _watch(client, keys, before, target, wait_s)
    if target:
        yield _spans(endpoint is not None or _was_rejected(keys, before, status), wait_s)
    else:
        yield from _not_made("spans")  # The processor knows a process by its kill switch.
    yield _keys(keys, status, accepted=endpoint is not None)
    if not target:
        seen = f"The app could not open its kill switch. {probe.complaints}".strip()
        yield Finding("callback", "failed", seen, _OPEN_THE_WAY)
    elif endpoint:
        yield _callback(endpoint, status)
    else:
        yield from _not_made("callback")


def _watch(
    client: Client, keys: Keyring, before: Status, target: str, wait_s: float
) -> tuple[Status, EndpointStatus | None]:
    """Ask until the processor has tried the probe's kill switch or rejected its spans."""
    deadline, status, endpoint = time.monotonic() + wait_s, before, None
    while target and time.monotonic() < deadline:
        if isinstance(answer := _ask(client), Status):
            status = answer
            endpoint = next((e for e in status.endpoints if e.endpoint == target), endpoint)
        if endpoint.last_result != "pending" if endpoint else _was_rejected(keys, before, status):
            break
        time.sleep(_POLL_S)
    return status, endpoint


def _was_rejected(keys: Keyring, before: Status, after: Status) -> bool:
    return keys.current.id.hex() != after.key_id and after.key_mismatches > before.key_mismatches


def _spans(arrived: bool, wait_s: float) -> Finding:
    names = (
        "LOOPFUSE_PROCESSOR",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    )
    way = next((name for name in names if os.environ.get(name)), "the default OTLP endpoint")
    if arrived:
        return Finding("spans", "ok", f"The probe's spans reached the processor, by way of {way}.")
    return Finding(
        "spans",
        "failed",
        f"Nothing from the probe reached the processor in {wait_s:g} s, by way of {way}.",
        "Point OTEL_EXPORTER_OTLP_ENDPOINT at the processor's --listen address, or at a Collector "
        "that forwards to it. If spans must go elsewhere, set LOOPFUSE_PROCESSOR to that address. "
        "If the processor has a LOOPFUSE_RECEIVER_TOKEN, the sender needs it.",
    )


def _keys(keys: Keyring, status: Status, *, accepted: bool) -> Finding:
    ours = keys.current.id.hex()
    if ours == status.key_id:
        return Finding("keys", "ok", f"Both sides hold key {ours}.")
    if accepted:
        seen = f"The processor has moved to key {status.key_id}, and still accepts {ours}."
        return Finding("keys", "ok", seen)
    seen = f"The app holds key {ours}, and the processor {status.key_id}."
    return Finding("keys", "failed", seen, _SAME_SECRET)


def _callback(endpoint: EndpointStatus, status: Status) -> Finding:
    address = endpoint.endpoint.partition("/")[0]
    match endpoint.last_result:
        case "ok":
            return Finding(
                "callback", "ok", f"The kill switch at {address} answered the processor."
            )
        case "not_allowed":
            allowed = ", ".join(status.allowed_networks)
            seen = f"{address} is outside the processor's allowed networks ({allowed})."
            mend = (
                "Add the app's network to the processor's LOOPFUSE_ALLOWED_NETWORKS. If the two "
                "are on different hosts, set LOOPFUSE_KILL_SWITCH to the app's own IP address."
            )
        case "refused":
            seen = f"The kill switch at {address} refused the processor ({endpoint.last_detail})."
            is_late = endpoint.last_detail == "expired"
            mend = "Set both hosts' clocks: they are minutes apart." if is_late else _SAME_SECRET
        case result:
            seen = f"The processor could not call {address} ({endpoint.last_detail or result})."
            mend = _OPEN_THE_WAY
    return Finding("callback", "failed", seen, mend)


def _no_answer(error: ApiError) -> Iterator[Finding]:
    if error.status == 401:
        seen = "The processor refused this API token, which by default derives from the secret."
        mend = f"{_SAME_SECRET} If the processor has a LOOPFUSE_TOKEN, set that here too."
        yield from _not_made("spans")
        yield Finding("keys", "failed", seen, mend)
        yield from _not_made("callback")
    else:
        yield Finding("spans", "failed", "The processor could not be asked.", str(error))
        yield from _not_made("keys", "callback")


def _unreadable(refused: Refused) -> Iterator[Finding]:
    if refused.cause == "unknown_key":
        seen = "Each process makes up its own secret, since the state folder cannot be written."
        yield from _not_made("spans")
        yield Finding("keys", "failed", seen, _SAME_SECRET)
    else:
        mend = "Unset OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT."
        yield Finding("spans", "failed", "The signed report on a span was cut short.", mend)
        yield from _not_made("keys")
    yield from _not_made("callback")


def _not_made(*checks: str) -> Iterator[Finding]:
    return (Finding(check, "unknown", "Mend what failed, then ask again.") for check in checks)


def _ask(client: Client) -> Status | ApiError:
    try:
        return client.status()
    except ApiError as error:
        return error
