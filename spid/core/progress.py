"""Progress bars, on standard error and only at a terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield `items` under a progress bar."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)
