"""`jaxtts-data plan`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxtts_data.cli.stream_options import CorporaArgument, JsonOption, with_stream_options
from jaxtts_data.commands.plan import StreamChoice


@with_stream_options
def plan(
    corpora: CorporaArgument,
    *,
    stream: StreamChoice,
    save_buckets: Annotated[Path | None, Option(metavar="FILE", help="Save the buckets.")] = None,
    reason: Annotated[
        str | None, Option("--list", metavar="REASON", help="Print the ids with this reason.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recipe's buckets, padding and exclusions, without reading any audio."""
    from jaxtts_data.commands import plan as planning

    made = planning.plan(corpora, stream, save_buckets=save_buckets, reason=reason, as_json=as_json)
    print(made.text)
    print(made.advice, end="", file=sys.stderr)
