"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator

import rich.console
import rich.progress

from jaxtrack.threads import is_worker_thread, raise_if_cancelled


class Progress:
    """A context manager that displays a progress bar in a terminal or notebook, except in worker threads.

    Args:
        label: The text before the bar.
        total: The number of steps, or None if it is unknown.
        completed: The number of steps that an earlier run finished.
        enabled: Whether to display the bar.
    """

    def __init__(self, label: str, total: int | None, *, completed: int = 0, enabled: bool = True) -> None:
        console = rich.console.Console(stderr=True)
        is_interactive = console.is_terminal or console.is_jupyter
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn(label, markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=is_worker_thread() or not (enabled and is_interactive),
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("", total=total, completed=completed)

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._bar.stop()

    def advance(self, amount: int = 1) -> None:
        """Add `amount` steps. This is also where a cancelled worker thread stops."""
        raise_if_cancelled()
        self._bar.advance(self._task, amount)

    def iterate[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, advancing by one step after each."""
        for item in items:
            yield item
            self.advance()

    def set_description(self, text: str) -> None:
        """Set the text after the bar."""
        self._bar.update(self._task, description=text)
