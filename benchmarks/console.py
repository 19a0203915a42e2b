"""The terminal that every command writes to."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

# Markup and emoji codes are off so that a label such as "[red]" or ":x:" stays text.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)
_progress_hidden = False


def progress_bars() -> Progress:
    """Bars with the time remaining, which vanish when done and are silent in a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=messages,
        transient=True,
        refresh_per_second=4,
        disable=_progress_hidden or not messages.is_terminal,
    )


def hide_progress() -> None:
    """For a process that shares its terminal with others."""
    global _progress_hidden
    _progress_hidden = True


def warn(text: str) -> None:
    messages.print(text, style="yellow")
