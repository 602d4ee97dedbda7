"""OTLP/gRPC, and gRPC's health service."""

from typing import Any

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

from loopfuse_processor.receiver.intake import RETRY_AFTER_S, Intake, TurnedAway
from loopfuse_processor.settings import Address, Settings, SettingsError

_SERVICE = "opentelemetry.proto.collector.{}.v1.{}Service"
_TRACES = _SERVICE.format("trace", "Trace")
_DISCARDED = (_SERVICE.format("metrics", "Metrics"), _SERVICE.format("logs", "Logs"))
_CODES = {
    "overload": grpc.StatusCode.UNAVAILABLE,
    "malformed": grpc.StatusCode.INVALID_ARGUMENT,
    "unauthenticated": grpc.StatusCode.UNAUTHENTICATED,
    "too_large": grpc.StatusCode.RESOURCE_EXHAUSTED,
}

Context = grpc.aio.ServicerContext[bytes, bytes]


class GrpcReceiver:
    def __init__(self, intake: Intake, settings: Settings) -> None:
        self._intake = intake
        self._server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", settings.max_request_bytes),
                # gRPC would share the port with a second processor, and split sessions at random.
                ("grpc.so_reuseport", 0),
            ]
        )
        self._route(_TRACES, self._export)
        for service in _DISCARDED:
            self._route(service, self._discard)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self.address = Address(settings.listen.host, self._bind(settings))

    async def start(self) -> None:
        await self._health.set(_TRACES, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def drain(self, timeout_s: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(timeout_s)

    def _bind(self, settings: Settings) -> int:
        try:
            if settings.tls_key and settings.tls_cert:
                pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
                credentials = grpc.ssl_server_credentials([pair])
                return self._server.add_secure_port(str(settings.listen), credentials)
            return self._server.add_insecure_port(str(settings.listen))
        except RuntimeError:
            raise SettingsError(
                f"cannot listen on {settings.listen}: is a Collector or another processor there? "
                "Choose another address with --listen."
            ) from None

    def _route(self, service: str, export: Any) -> None:
        methods: Any = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, methods)]
        )

    async def _export(self, data: bytes, context: Context) -> bytes:
        try:
            self._authenticate(context)
            return (await self._intake.export(data)).SerializeToString()
        except TurnedAway as refusal:
            return _refuse(refusal, context)

    async def _discard(self, _: bytes, context: Context) -> bytes:
        try:
            self._authenticate(context)
        except TurnedAway as refusal:
            return _refuse(refusal, context)
        return b""

    def _authenticate(self, context: Context) -> None:
        metadata: Any = context.invocation_metadata() or ()
        self._intake.authenticate(dict(metadata).get("authorization", ""))


def _refuse(refusal: TurnedAway, context: Context) -> bytes:
    code = _CODES[refusal.reason]
    if code is grpc.StatusCode.UNAVAILABLE:
        retry = RetryInfo(retry_delay=Duration(seconds=RETRY_AFTER_S))
        status = Status(code=code.value[0], message=str(refusal))
        status.details.add().Pack(retry)
        # The Collector looks for the delay in the status, and Python's SDK under a key of its own.
        context.set_trailing_metadata(
            (
                ("grpc-status-details-bin", status.SerializeToString()),
                ("google.rpc.retryinfo-bin", retry.SerializeToString()),
            )
        )
    context.set_code(code)
    context.set_details(str(refusal))
    return b""
