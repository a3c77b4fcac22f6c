"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

Report = Callable[[int, int | None], None]
"""Takes how many things are done, and how many there are once that is known."""


@contextmanager
def progress_bar(verb: str | None) -> Iterator[Report]:
    if verb is None:
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (progress.TextColumn(verb), progress.BarColumn(), progress.MofNCompleteColumn())
    times = (progress.TimeElapsedColumn(), progress.TimeRemainingColumn())
    live = console.is_terminal or console.is_jupyter
    bar = progress.Progress(*columns, *times, console=console, transient=True)
    # A bar that is never started draws nothing. One that is disabled prints a line in rich 13.
    with bar if live else nullcontext():
        task = bar.add_task(verb, total=None)

        def report(done: int, total: int | None) -> None:
            # A log file gets a plain line now and then.
            if not live and bar.get_time() > times_logged[-1] + 30:
                times_logged.append(bar.get_time())
                console.print(f"{verb}: {done:,} of {f'{total:,}' if total else '?'}")
            bar.update(task, completed=done, total=total)

        times_logged = [bar.get_time()]
        yield report
