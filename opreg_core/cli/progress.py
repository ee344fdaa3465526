"""The progress bar of the slow commands. It shows on a terminal only, and leaves nothing behind."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opreg_core.cli import output


@contextmanager
def progress(*, animated: bool = True) -> Iterator[Callable[[str, int], None]]:
    """Gives `advance(name, total)`, to call as each item starts. Without animation, no thread runs meanwhile."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    bar = Progress(
        *(BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), name),
        console=output.console(stderr=True),
        disable=not sys.stderr.isatty(),
        auto_refresh=animated,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
        transient=True,
        expand=True,
    )
    task, done = bar.add_task("Loading torch", total=None), itertools.count()

    def advance(item: str, total: int) -> None:
        bar.update(task, description=item, total=total, completed=next(done), refresh=True)

    with bar:
        yield advance
