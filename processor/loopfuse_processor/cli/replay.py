from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

Recordings = Annotated[
    list[Path], typer.Argument(help="JSON Lines files, plain or gzip, or folders of them.")
]


class Expect(StrEnum):
    STOP = "stop"
    NO_STOP = "no-stop"


@commands.command()
def replay(
    files: Recordings,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Else LOOPFUSE_POLICY, else the defaults.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a run.")] = False,
    expect: Annotated[
        Expect | None, typer.Option(help="Exit with 1 unless every run ends this way.")
    ] = None,
) -> None:
    """Show where recorded runs would have been stopped, and why."""
    from loopfuse_processor.replay import command

    stopped = None if expect is None else expect is Expect.STOP
    raise typer.Exit(command.run(files, policy, as_json, stopped))
