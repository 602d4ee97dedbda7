"""The `loopfuse` command. Each module here imports its work lazily, to keep `--help` quick."""

import typer

from loopfuse_processor.cli import calibrate, demo, doctor, replay, serve, sessions

app = typer.Typer(
    help="The fuse for LLM agents: find runaway loops, and stop them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for module in (demo, serve, doctor, sessions, replay, calibrate):
    app.add_typer(module.commands)
