"""`jaxtts-data edit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxtts_data as jd


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def edit(
    corpus: Annotated[Path, typer.Argument(help="The corpus's folder or URL.")],
    changes: Annotated[
        Path | None,
        typer.Argument(help="A CSV, JSON Lines or Parquet file with `id` and the columns to set."),
    ] = None,
    language: Annotated[str | None, _option("Such as en, for records with none.", "CODE")] = None,
    speaker: Annotated[str | None, _option("For records with none.", "NAME")] = None,
    split: Annotated[str | None, _option("For records with none.", "NAME")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Give those three to every record.")
    ] = False,
    encoding: Annotated[str | None, _option("If not UTF-8, such as cp1252.", "NAME")] = None,
    separator: Annotated[str | None, _option("One character, or 'tab'.", "TEXT")] = None,
    quoting: Annotated[
        str | None, _option("Whether quotes wrap cells or belong to the text.", "csv|none")
    ] = None,
) -> None:
    """Set text, labels and fields by id, without rewriting audio."""
    labels = {"language": language, "speaker": speaker, "split": split}
    reading = {"encoding": encoding, "separator": separator, "quoting": quoting}
    print(jd.edit(corpus, changes, overwrite=overwrite, **labels, **reading))
