"""`jaxtts-data preview`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import jaxtts_data as jd
from jaxtts_data.base.wording import one_line
from jaxtts_data.cli.stream_options import CorpusArgument, with_stream_options
from jaxtts_data.commands.plan import StreamChoice


@with_stream_options
def preview(
    corpus: CorpusArgument,
    out: Annotated[Path, typer.Argument(help="The page to write.")] = Path("preview.html"),
    *,
    stream: StreamChoice,
    step: Annotated[int, Option(help="Show this step's rows.")] = 0,
    rows: Annotated[int, Option(help="The most rows to show.")] = 6,
    sample: Annotated[
        int, Option(help="The most records to read in search of clipping and silence.")
    ] = 500,
) -> None:
    """Write a page to look at and listen to a corpus, and find records that look wrong.

    With a recipe or any size option, it also shows the stream that `plan` describes.
    """
    source = stream.batches([corpus]) if stream.asks_for_batches else stream.corpus([corpus])
    page = jd.converters.preview(source, out, step=step, rows=rows, sample=sample)
    print(f"{page}\nWrote {one_line(out)} ({out.expanduser().stat().st_size / 1e6:.1f} MB).")
    if isinstance(source, jd.Corpus):
        typer.echo("Pass --recipe to see buckets, padding and a step's rows too.", err=True)
    else:
        typer.echo(stream.advice(source), nl=False, err=True)
