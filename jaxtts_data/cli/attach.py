"""`jaxtts-data attach`."""

from pathlib import Path
from typing import Annotated

import typer


def attach(
    corpus: Annotated[Path, typer.Argument(help="The corpus's folder or URL.")],
    name: Annotated[str, typer.Argument(help="What to call the array, such as codes.")],
    folder: Annotated[Path, typer.Argument(help="A folder of <id>.npy files, or its URL.")],
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail at an array that cannot be stored.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace what is attached under this name.")
    ] = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add it to the records that still lack it.")
    ] = False,
) -> None:
    """Add arrays to a corpus by id, without rewriting its audio."""
    from jaxtts_data import converters

    print(
        converters.attach(corpus, name, folder, strict=strict, overwrite=overwrite, append=append)
    )
