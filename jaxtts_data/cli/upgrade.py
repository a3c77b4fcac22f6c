"""`jaxtts-data upgrade`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxtts_data as jd


def upgrade(
    corpus: Annotated[Path, typer.Argument(help="The corpus's folder.")],
    workers: Annotated[
        int | None, typer.Option(help="By default, the cores plus one.", metavar="N")
    ] = None,
) -> None:
    """Bring a corpus to the newest format, without rewriting its audio."""
    print(jd.converters.upgrade(corpus, workers=workers, progress=True))
