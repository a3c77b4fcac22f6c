"""`jaxtts-data plan`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxtts_data.base.wording import as_lines
from jaxtts_data.cli.stream_options import CorporaArgument, JsonOption, Stream, with_stream_options


@with_stream_options
def plan(
    corpora: CorporaArgument,
    *,
    stream: Stream,
    save_buckets: Annotated[Path | None, Option(metavar="FILE", help="Save the buckets.")] = None,
    reason: Annotated[
        str | None, Option("--list", metavar="REASON", help="Print the ids with this reason.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a recipe's buckets, padding and exclusions, without reading any audio."""
    from jaxtts_data.stream.report import COMPARED_SHAPES

    batches = stream.batches(corpora)
    if save_buckets:
        batches.save_buckets(save_buckets)
    if reason is not None:
        ids = batches.report().ids(reason)
        print(json.dumps(ids, indent=2) if as_json else as_lines(ids))
        return
    report = batches.report(COMPARED_SHAPES)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    stream.warn_of_characters(batches)
