from pathlib import Path
from typing import Annotated

import typer

from loopfuse_processor.cli.replay import Recordings

commands = typer.Typer()


@commands.command(short_help="Fit a policy to your own good runs.")
def calibrate(
    files: Recordings,
    rate: Annotated[
        float, typer.Option(help="The share of good runs that may be stopped: 0.01 is 1%.")
    ] = 0.01,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file; else standard output.")
    ] = None,
) -> None:
    """Write a policy from your own good runs, for a chosen rate of false stops."""
    from loopfuse_processor.calibrate import run

    if not 0 < rate < 1:
        raise typer.BadParameter("must lie between 0 and 1: 0.01 is 1%", param_hint="--rate")
    raise typer.Exit(run(files, rate, output))
