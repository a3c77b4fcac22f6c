"""What a conversion did."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxtts_data.base.wording import as_lines, by_name, counted, duration
from jaxtts_data.converters.utterance import Rejection
from jaxtts_data.corpus.shard_writer import NewShard
from jaxtts_data.storage.location import Location


@dataclass(frozen=True)
class Summary:
    """The outcome of `convert` or `write`. After an append it covers the new records only.

    Attributes:
        path: The corpus's folder.
        records, seconds, shards: How much was stored.
        rejected: How many rows were rejected, by reason. `rejected.jsonl` lists them.
        first_rejection: The first of them, with its place and what to do.
        notes: Counts of what was repaired or passed over, by name.
        reused_shards: Shards that an interrupted run had finished.
        stale_shards: Shards of an interrupted run whose source or options have changed since.
        format: The reader's name, or "" after `write`.
        inputs: The manifests or folders that were read.
        others: What else the source seemed to hold, and was not read.
        warnings: Sentences on transcripts and audio in the source that were left behind.
    """

    path: Path | Location
    records: int
    seconds: float
    shards: int
    rejected: dict[str, int] = field(default_factory=dict)
    first_rejection: Rejection | None = None
    notes: dict[str, int] = field(default_factory=dict)
    reused_shards: int = 0
    stale_shards: int = 0
    format: str = ""
    inputs: tuple[str, ...] = ()
    others: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        amount = f"{duration(self.seconds)} of" if self.seconds else "no"
        audio = f" ({amount} audio)" if self.records else ""
        lines = [
            f"Wrote {counted(self.records, 'record')}{audio} "
            f"in {counted(self.shards, 'shard')} to {self.path}."
        ]
        if self.reused_shards:
            lines.append(f"Kept {counted(self.reused_shards, 'shard')} of an interrupted run.")
        if self.stale_shards:
            lines.append(
                f"Discarded {counted(self.stale_shards, 'shard')} of an interrupted run: "
                "the source or the options have changed."
            )
        if self.rejected:
            lines.append(
                f"Rejected {counted(sum(self.rejected.values()), 'row')}: "
                f"{by_name(self.rejected)}. See {self.path / 'rejected.jsonl'}."
            )
        if self.first_rejection:
            lines.append(f"The first: {self.first_rejection}")
        if self.notes:
            lines.append(f"Notes: {by_name(self.notes)}.")
        return as_lines([*lines, *self.warnings])


@dataclass
class Totals:
    """What the finished tasks come to. There may be many rejections, so they wait in a file.

    Attributes:
        written: Each new shard, as the JSON values that its task returned.
    """

    rejections_file: Path
    written: list[dict[str, Any]] = field(default_factory=list)
    reused_shards: int = 0
    stale_shards: int = 0
    seconds: float = 0.0
    notes: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    first_rejection: Rejection | None = None

    @property
    def shards(self) -> list[NewShard]:
        return list(map(NewShard.from_json, self.written))

    def add(self, result: dict[str, Any], reused: bool) -> None:
        self.written += result["shards"]
        self.reused_shards += len(result["shards"]) if reused else 0
        self.seconds += result["seconds"]
        self.notes.update(result["notes"])
        with self.rejections_file.open("a") as file:
            for entry in result["rejections"]:
                self.rejected[entry["reason"]] += 1
                self.first_rejection = self.first_rejection or Rejection(**entry)
                file.write(json.dumps(entry) + "\n")

    def rejections(self) -> Iterator[dict[str, str]]:
        with self.rejections_file.open() as file:
            yield from map(json.loads, file)
