"""`jaxtts-data demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(help="A corpus, or a source to convert. By default, a made-up one."),
    ] = None,
    steps: Annotated[int, typer.Option(help="How many steps to run.")] = 200,
) -> None:
    """Run jitted steps on a small corpus, and print what was measured."""
    from jaxtts_data.commands import demo as demonstration

    print(demonstration.demo(folder, steps=steps))
