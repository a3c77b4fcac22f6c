"""`plan`: what a recipe makes of a corpus, without reading any audio."""

import json
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.base.wording import as_lines
from jaxtts_data.commands.choosing import StreamChoice
from jaxtts_data.stream.report import COMPARED_SHAPES


class Planned(NamedTuple):
    text: str
    advice: str = ""  # For standard error, so that the text can be piped.


def plan(
    corpora: list[Path],
    stream: StreamChoice,
    *,
    save_buckets: Path | None,
    reason: str | None,
    as_json: bool,
) -> Planned:
    """The stream's report or, if a `reason` is given, the ids of the records that have it."""
    batches = stream.batches(corpora)
    if save_buckets:
        batches.save_buckets(save_buckets)
    if reason is not None:
        ids = batches.report().ids(reason)
        return Planned(json.dumps(ids, indent=2) if as_json else as_lines(ids))
    report = batches.report(COMPARED_SHAPES)
    text = json.dumps(report.to_dict(), indent=2) if as_json else str(report)
    return Planned(text, stream.advice(batches))
