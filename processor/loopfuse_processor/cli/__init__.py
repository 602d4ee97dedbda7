"""The `loopfuse` command. Each module here imports its work lazily, to keep `--help` quick."""

import importlib
import pkgutil

import typer

app = typer.Typer(
    help="The fuse for LLM agents: find runaway loops, and stop them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for module in pkgutil.iter_modules(__path__):
    app.add_typer(importlib.import_module(f"{__name__}.{module.name}").commands)
