"""`jaxtts-data segment`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxtts_data as jd


def _option(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar)


def segment(
    src: Annotated[Path, typer.Argument(help="A converted corpus of recordings.")],
    dst: Annotated[Path, typer.Argument(help="The folder or URL to write.")],
    min_seconds: Annotated[float, _option("The shortest utterance.", "S")] = 1.0,
    max_seconds: Annotated[float, _option("The longest utterance.", "S")] = 20.0,
    pause_seconds: Annotated[float, _option("A pause this long ends an utterance.", "S")] = 0.7,
    sample_rate: Annotated[int | None, _option("Resample to this rate.", "HZ")] = None,
    codec: Annotated[str | None, _option("pcm16 (the default), flac or float32.", "NAME")] = None,
    workers: Annotated[int | None, _option("By default, the cores plus one.", "N")] = None,
    scheduler: Annotated[str | None, _option("Work on this Dask cluster.", "ADDRESS")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the corpus at DST.")
    ] = False,
    append: Annotated[bool, typer.Option("--append", help="Add to the corpus at DST.")] = False,
) -> None:
    """Cut long recordings into utterances at pauses."""
    options: dict[str, Any] = {"min_seconds": min_seconds, "max_seconds": max_seconds}
    options |= {"pause_seconds": pause_seconds, "sample_rate": sample_rate, "codec": codec}
    options |= {
        "workers": workers,
        "scheduler": scheduler,
        "overwrite": overwrite,
        "append": append,
    }
    try:
        print(jd.converters.segment(src, dst, progress=True, **options))
    except KeyboardInterrupt:
        typer.echo("\nStopped. The same command carries on from the finished shards.", err=True)
        raise typer.Exit(130) from None
