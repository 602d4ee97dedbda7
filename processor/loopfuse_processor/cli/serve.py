from pathlib import Path
from typing import Annotated, Any

import typer

commands = typer.Typer()


def _option(name: str, metavar: str, help: str, **more: Any) -> Any:
    variable = "LOOPFUSE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, **more)


@commands.command(short_help="Run the processor, which stops runaway sessions.")
def serve(
    listen: Annotated[str, _option("listen", "HOST:PORT", "For OTLP/gRPC.")] = "127.0.0.1:4317",
    http: Annotated[
        str, _option("http", "HOST:PORT", "For OTLP/HTTP, the API, the page and /metrics.")
    ] = "127.0.0.1:4319",
    policy: Annotated[
        Path | None, _option("policy", "FILE", "A TOML policy, read again when it changes.")
    ] = None,
    store: Annotated[
        str | None,
        _option("store", "URL", "sqlite:///FILE or postgresql://...; else in your state folder."),
    ] = None,
    retention_days: Annotated[
        float, _option("retention-days", "DAYS", "How long incidents are kept.", min=0, max=36_500)
    ] = 30,
    allowed_networks: Annotated[
        str, _option("allowed-networks", "CIDR,...", "Where kill switches may be; else loopback.")
    ] = "",
    allowed_hosts: Annotated[
        str, _option("allowed-hosts", "NAME,...", "Host names for the API and the page.")
    ] = "",
    webhook: Annotated[str | None, _option("webhook", "URL", "Where incidents are posted.")] = None,
    tls_cert: Annotated[
        Path | None, _option("tls-cert", "FILE", "A PEM chain, for both addresses.", exists=True)
    ] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "FILE", "Its key.", exists=True)] = None,
    max_sessions: Annotated[
        int, _option("max-sessions", "N", "Live sessions kept in memory.", min=1)
    ] = 100_000,
    idle_timeout: Annotated[
        float, _option("idle-timeout", "SECONDS", "When a silent session is let go.", min=0.1)
    ] = 1_800,
    max_request_mib: Annotated[
        int, _option("max-request-mib", "MIB", "Largest export, uncompressed.", min=1, max=1_024)
    ] = 64,
    max_backlog_mib: Annotated[
        int, _option("max-backlog-mib", "MIB", "Unread exports before pushing back.", min=1)
    ] = 32,
) -> None:
    """Run the processor: take spans in, and stop the sessions that run away."""
    from loopfuse_core.policy import PolicyError
    from loopfuse_processor import server, settings

    try:
        server.serve(
            settings.Settings(
                listen=settings.Address.parse(listen),
                http=settings.Address.parse(http),
                policy=policy,
                store=store,
                retention_days=retention_days,
                allowed_networks=settings.parse_networks(allowed_networks),
                allowed_hosts=settings.parse_hosts(allowed_hosts),
                webhook=webhook,
                tls_cert=tls_cert,
                tls_key=tls_key,
                max_sessions=max_sessions,
                idle_timeout_s=idle_timeout,
                max_request_bytes=max_request_mib * 2**20,
                max_backlog_bytes=max_backlog_mib * 2**20,
            )
        )
    except (settings.SettingsError, PolicyError) as error:
        typer.echo(f"loopfuse serve: {error}", err=True)
        raise typer.Exit(2) from None
