from typing import Annotated

import typer

from loopfuse_processor.cli.sessions import DEFAULT_URL, Url

commands = typer.Typer()


@commands.command()
def doctor(
    url: Url = DEFAULT_URL,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, help="How long to wait for spans.")
    ] = 10,
) -> None:
    """Check the path from an app to the processor and back. Run it where the app runs."""
    from loopfuse_processor.client import Client
    from loopfuse_processor.doctor import checks, report

    if not report.show(checks.examine(Client(url), wait)):
        raise typer.Exit(1)
