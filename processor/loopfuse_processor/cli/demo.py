from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def demo(
    model_only: Annotated[
        int | None,
        typer.Option(metavar="PORT", help="Only serve the scripted model, for the examples."),
    ] = None,
) -> None:
    """Watch a looping agent be stopped while a healthy one finishes. Offline, with no API key."""
    from rich.console import Console

    from loopfuse_processor.demo import model, show

    try:
        if model_only is None:
            show.run(Console(highlight=False))
            return
        with model.server(model_only) as scripted:
            typer.echo(f"OPENAI_BASE_URL=http://127.0.0.1:{scripted.server_port}/v1")
            scripted.serve_forever()
    except (show.DemoError, OSError) as error:
        typer.echo(f"loopfuse demo: {error}", err=True)
        raise typer.Exit(1) from None
