"""`jaxtts-data verify`."""

from pathlib import Path
from typing import Annotated

import typer


def verify(corpus: Annotated[Path, typer.Argument(help="The corpus's folder.")]) -> None:
    """Check every checksum and every record, and name what is damaged."""
    from jaxtts_data import converters

    result = converters.verify(corpus, progress=True)
    print(result)
    raise typer.Exit(0 if result.ok else 1)
