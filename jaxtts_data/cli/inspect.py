"""`jaxtts-data inspect`."""

import json

from jaxtts_data.cli.stream_options import CorpusArgument, JsonOption


def inspect(corpus: CorpusArgument, as_json: JsonOption = False) -> None:
    """Show a corpus's hours, speakers, languages, lengths and rejections."""
    from jaxtts_data.commands import inspect as inspection

    found = inspection.inspect(corpus)
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)
