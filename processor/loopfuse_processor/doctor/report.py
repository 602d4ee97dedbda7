"""The findings, for a terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from loopfuse_processor.doctor.checks import Finding

_STYLES = {"ok": "green", "failed": "bold red", "unknown": "dim"}


def show(findings: Iterable[Finding]) -> bool:
    """Print each as it is made. Returns whether all is well."""
    console, all_ok = Console(soft_wrap=True), True
    for check, result, seen, mend in findings:
        console.print(Text.assemble((f"{result:8}", _STYLES[result]), f"{check:11}{seen}"))
        if mend:
            console.print(Text(f"{'':8}{'to mend:':11}{mend}"))
        all_ok &= result == "ok"
    return all_ok
