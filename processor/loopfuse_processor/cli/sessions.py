from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from loopfuse_processor.client import Client

commands = typer.Typer()

DEFAULT_URL = "http://127.0.0.1:4319"
Url = Annotated[str, typer.Option(envvar="LOOPFUSE_URL", help="The processor's --http address.")]
Id = Annotated[str, typer.Argument(help="The session's id.")]
Scope = Annotated[
    str | None,
    typer.Option(help="Its service.namespace, else service.name. Needed if the id is not enough."),
]


@commands.command()
def sessions(
    by: Annotated[Literal["risk", "spend"], typer.Option(help="What to rank by.")] = "risk",
    limit: Annotated[int, typer.Option(help="How many to show.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List a running processor's live sessions."""
    from loopfuse_processor import terminal

    with _client(url) as client:
        (terminal.show_json if as_json else terminal.show_sessions)(client.sessions(by, limit))


@commands.command()
def stop(id: Id, scope: Scope = None, url: Url = DEFAULT_URL) -> None:
    """Stop a session, in every process, until it is resumed."""
    from loopfuse_processor import terminal

    with _client(url) as client:
        terminal.show_outcome(client.stop(id, scope))


@commands.command()
def resume(id: Id, scope: Scope = None, url: Url = DEFAULT_URL) -> None:
    """Lift a session's stop, whoever made it."""
    from loopfuse_processor import terminal

    with _client(url) as client:
        terminal.show_outcome(client.resume(id, scope))


@commands.command()
def page(url: Url = DEFAULT_URL) -> None:
    """Print a link to the processor's page. It works once, within 15 minutes."""
    with _client(url) as client:
        typer.echo(client.link())


@commands.command()
def token(
    webhook: Annotated[
        bool, typer.Option("--webhook", help="The webhook's secret instead.")
    ] = False,
) -> None:
    """Print the API's bearer token."""
    from loopfuse_core.host import load_keys
    from loopfuse_processor.settings import api_token, webhook_secret

    typer.echo((webhook_secret if webhook else api_token)(load_keys().current))


@contextmanager
def _client(url: str) -> Iterator[Client]:
    from loopfuse_processor.client import ApiError, Client

    try:
        yield Client(url)
    except ApiError as error:
        typer.echo(f"loopfuse: {error}", err=True)
        raise typer.Exit(1) from None
