"""`jaxtts-data upgrade`."""

from typing import Annotated

import typer

import jaxtts_data as jd
from jaxtts_data.cli.stream_options import CorpusArgument


def upgrade(
    corpus: CorpusArgument,
    workers: Annotated[
        int | None, typer.Option(help="Processes. By default, one a core.", metavar="N")
    ] = None,
) -> None:
    """Bring a corpus to the newest format, without rewriting its audio."""
    print(jd.converters.upgrade(corpus, workers=workers, progress=True))
