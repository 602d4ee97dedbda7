"""Lines of JSON from files and folders, plain or gzip, one at a time."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.progress import Progress

SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz")
"""Of the files that are taken from a folder."""
MAX_LINE_CHARS = 2**27
_PROBLEMS_SHOWN = 20
"""For one file. A file of another format is wrong on every line."""
_GZIP_MAGIC = b"\x1f\x8b"


class Files:
    """What cannot be read is reported on `console`, counted and passed over."""

    def __init__(self, paths: Iterable[Path], console: Console) -> None:
        self._paths = [file for path in paths for file in _files_in(path)]
        self._console = console
        self.problems = 0
        self._problems_before = 0

    def documents(self) -> Iterator[tuple[str, Any]]:
        """Each line's value, with its place as `file:line`."""
        hidden = not self._console.is_terminal
        with Progress(
            console=self._console, transient=True, disable=hidden, redirect_stdout=False
        ) as bar:
            for path in self._paths:
                self._problems_before = self.problems
                try:
                    yield from self._read(path, bar)
                except (OSError, EOFError, zlib.error) as error:
                    self._problems_before = self.problems
                    self.report(str(path), getattr(error, "strerror", None) or str(error))

    def report(self, place: str, cause: str) -> None:
        self.problems += 1
        nth = self.problems - self._problems_before
        if nth <= _PROBLEMS_SHOWN:
            more = " (further problems in this file are only counted)" * (nth == _PROBLEMS_SHOWN)
            self._console.out(printable(f"{place}: {cause}{more}"), highlight=False)

    def _read(self, path: Path, bar: Progress) -> Iterator[tuple[str, Any]]:
        with path.open("rb") as raw:
            task = bar.add_task("Reading", total=path.stat().st_size or None)
            data = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(_GZIP_MAGIC) else raw
            # Content is only hashed, so a stray byte in it need not cost the run.
            text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="surrogateescape")
            for number in count(1):
                if not (line := text.readline(MAX_LINE_CHARS)):
                    break
                if raw.seekable():
                    bar.update(task, completed=raw.tell())
                try:
                    if not line.isspace():
                        yield f"{path}:{number}", _parse(line, text)
                except ValueError as error:
                    self.report(f"{path}:{number}", str(error))
            bar.remove_task(task)


def printable(text: str) -> str:
    """Ids and names come from recordings, and must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and file.is_file()
    )


def _parse(line: str, rest: TextIO) -> Any:
    if len(line) == MAX_LINE_CHARS and not line.endswith("\n"):
        while line and not line.endswith("\n"):
            line = rest.readline(2**20)
        raise ValueError(f"the line is longer than {MAX_LINE_CHARS:,} characters")
    try:
        return json.loads(line)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        advice = "save the file as UTF-8" if "\0" in line else "each line must hold one whole run"
        raise ValueError(f"not JSON ({error.msg}, column {error.pos + 1}); {advice}") from None
