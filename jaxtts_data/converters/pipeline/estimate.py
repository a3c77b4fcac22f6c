"""What a conversion would come to, from all of its rows and a sample of their audio."""

import itertools
import random
import textwrap
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from jaxtts_data.base.wording import as_lines, by_name, counted, duration
from jaxtts_data.converters.pipeline.records import RecordMaker
from jaxtts_data.converters.pipeline.run import Origin
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.tasks import Admitted
from jaxtts_data.converters.utterance import RejectedError, Rejection, Utterance
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.record import encode, stored_arrays

_SHOWN = 5
_SAMPLE = 48


@dataclass(frozen=True)
class Estimate:
    """The outcome of `dry_run`.

    Attributes:
        reading: A sentence that names the format and the files.
        rows: How many utterances would be decoded.
        first: The first few of them.
        rejected: How many are known to be rejected without decoding them, by reason.
        examples: The first rejection for each reason, those met in the sample included.
        seconds, bytes: The expected audio and size, scaled up from a sample that was converted.
        warnings: As in a `Summary`.
    """

    format: str
    reading: str
    rows: int
    first: tuple[Utterance, ...]
    rejected: dict[str, int]
    examples: tuple[Rejection, ...]
    notes: dict[str, int]
    seconds: float
    bytes: int
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [*self.reading.split("\n"), ""]
        for row in self.first:
            labels = (f"{name}={getattr(row, name)}" for name in ("speaker", "language", "split"))
            known = [label for label in labels if not label.endswith("=")]
            if more := [*row.fields, *row.arrays]:
                known.append(f"with {', '.join(more)}")
            lines.append("  ".join([row.id, *known]))
            if row.text:
                lines.append(f"    {textwrap.shorten(row.text, 92, placeholder='...')}")
        size = f"{self.bytes / 1e9:,.1f} GB" if self.bytes >= 1e9 else f"{self.bytes / 1e6:.1f} MB"
        audio = f"{duration(self.seconds)} of audio and " if self.seconds else ""
        lines += ["", f"{counted(self.rows, 'row')} to convert: about {audio}{size}."]
        if self.rejected:
            lines.append(f"Rejected before decoding: {by_name(self.rejected)}.")
        lines += [f"  {example.reason}: {example}" for example in self.examples]
        if self.notes:
            lines.append(f"Notes: {by_name(self.notes)}.")
        return as_lines([*lines, *self.warnings, "Nothing was written."])


def estimate(origin: Origin, base: Folder | None, settings: Settings, run: Run) -> Estimate:
    """Its `format` and `reading` are left for the caller to fill in."""
    first: list[Utterance] = []
    sample: list[Admitted] = []
    examples: dict[str, Rejection] = {}
    rejected, rows, weight, draws = Counter[str](), 0, 0, random.Random(0)

    def reject(rejection: Rejection) -> None:
        run.check_allows(rejection)
        examples.setdefault(rejection.reason, rejection)

    for entry in origin.admit(settings, base):
        if isinstance(entry.item, Rejection):
            rejected[entry.item.reason] += 1
            reject(entry.item)
            continue
        rows, weight = rows + 1, weight + entry.weight + 1
        first += [entry.item] if rows <= _SHOWN else []
        if rows <= _SAMPLE:  # Reservoir sampling: each entry is equally likely to be kept.
            sample.append(entry)
        elif (place := draws.randrange(rows)) < _SAMPLE:
            sample[place] = entry
    seconds, size, tried = _convert_sample(origin, sample, settings, reject)
    scale = weight / tried if tried else 0
    return Estimate(
        format="",
        reading="",
        rows=rows,
        first=tuple(first),
        rejected=dict(rejected),
        examples=tuple(examples.values()),
        notes=dict(+origin.notes),
        seconds=seconds * scale,
        bytes=round(size * scale),
    )


def _convert_sample(
    origin: Origin, sample: list[Admitted], settings: Settings, reject: Callable[[Rejection], None]
) -> tuple[float, int, int]:
    """The sample's seconds, stored bytes, and weight. It stops after an hour of audio."""
    seconds, size, weight = 0.0, 0, 0
    with closing(RecordMaker(settings, None)) as maker:
        for entry in sample:
            assert isinstance(entry.item, Utterance)
            weight += entry.weight + 1
            try:
                items = origin.expand(entry.item, None)
                utterances = (item for item in items if isinstance(item, Utterance))
                for record in itertools.chain.from_iterable(map(maker.records, utterances)):
                    arrays = stored_arrays(record, settings.codec)
                    size += sum(map(len, encode(record, arrays, settings.codec)))
                    seconds += len(arrays.get("audio", ())) / (record.sample_rate or 1)
            except RejectedError as error:
                reject(error.at(entry.item.id, entry.item.where))
            if seconds > 3600:
                break
    return seconds, size, weight
