"""`jaxtts-data verify`."""

import dataclasses
import json

import typer

from jaxtts_data.cli.stream_options import CorpusArgument, JsonOption


def verify(corpus: CorpusArgument, as_json: JsonOption = False) -> None:
    """Check every checksum and every record, and name what is damaged."""
    from jaxtts_data import converters

    result = converters.verify(corpus, progress=True)
    print(json.dumps(dataclasses.asdict(result), indent=2, default=str) if as_json else result)
    raise typer.Exit(0 if result.ok else 1)
