"""`convert`: a corpus from files in a format that a reader knows, or from another corpus."""

import random
import sys
import textwrap
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import as_lines, counted, duration, log
from jaxtts_data.converters.detection import choose
from jaxtts_data.converters.manifests.unread import Coverage
from jaxtts_data.converters.pipeline.admission import Admitted, admit
from jaxtts_data.converters.pipeline.records import RecordMaker
from jaxtts_data.converters.pipeline.rewrite import (
    codec_of,
    convert_corpus,
    estimate_corpus,
    source_corpus,
)
from jaxtts_data.converters.pipeline.run import run_conversion
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary, by_name
from jaxtts_data.converters.utterance import RejectedError, Rejection, Utterance
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.record import Codec, encode, stored_arrays
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.remote_path import source_path
from jaxtts_data.storage.urls import locate


def convert(
    src: StrPath | Corpus,
    dst: StrPath,
    *,
    format: str | None = None,
    sample_rate: int | None = None,
    codec: Codec | None = None,
    language: str | None = None,
    speaker: str | None = None,
    split: str | None = None,
    piece_seconds: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    strict: bool = False,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Converts a corpus, as `jaxtts-data convert` does. `write` describes the other arguments.

    Args:
        src: The corpus's folder or its manifest, as a path or a URL. It may also be a converted
            corpus, a `Corpus` or a view, to be stored again at another rate or with another codec.
        format: A reader's name. By default it is found from the content.
        codec: By default "pcm16", or "float32" for a corpus that has it, and for its export.
        language, speaker, split: For rows that name none.
        options: `audio_root`, `encoding`, `separator`, `quoting`, and the format's own options.
            `jaxtts-data formats` lists them.
    """
    settings = Settings(sample_rate, codec or "pcm16", piece_seconds, language, speaker, split)
    run = Run(workers, strict, overwrite, append, progress, scheduler)
    folder = locate(dst)
    if (corpus := source_corpus(src, format, options)) is not None:
        return convert_corpus(
            corpus, folder, replace(settings, codec=codec or codec_of(corpus)), run
        )
    assert not isinstance(src, Corpus)
    if source_path(src).resolve().is_relative_to(source_path(folder).resolve()):
        raise OptionError(
            f"The source {locate(src)} is, or is inside, the destination. Pass another DST."
        )
    choice = choose(src, format, options)
    settings = replace(settings, codec=codec or choice.match.codec)
    if progress:
        print(choice, file=sys.stderr)
    job = repr((choice.format, choice.match.inputs, choice.source.intake, choice.options))
    coverage = Coverage(choice.source)
    items = coverage.watch(choice.read()) if choice.may_leave_audio else choice.read()
    summary = run_conversion(items, folder, settings, run, choice.source.extras, job)
    warnings = choice.warnings + (coverage.warnings() if choice.may_leave_audio else [])
    for warning in () if progress else warnings:  # The command prints them with its summary.
        log.warning("%s", warning)
    return replace(
        summary,
        format=choice.format,
        inputs=choice.inputs,
        others=choice.others,
        warnings=tuple(warnings),
    )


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
        return as_lines([*lines, "Nothing was written."])


def dry_run(src: StrPath | Corpus, *, format: str | None = None, **options: Any) -> Estimate:
    """Reads every row, decodes a few, and writes nothing. It takes `convert`'s options."""
    names = [field.name for field in fields(Settings)]
    given = {name: options.pop(name) for name in names if name in options}
    if (corpus := source_corpus(src, format, options)) is not None:
        return Estimate(**estimate_corpus(corpus, given))
    assert not isinstance(src, Corpus)
    choice = choose(src, format, options)
    given["codec"] = given.get("codec") or choice.match.codec
    settings = Settings(**given)
    first: list[Utterance] = []
    sample: list[Admitted] = []
    examples: dict[str, Rejection] = {}
    rejected, rows, weight, draws = Counter[str](), 0, 0, random.Random(0)
    for entry in admit(choice.read(), settings, None):
        if isinstance(entry.item, Rejection):
            rejected[entry.item.reason] += 1
            examples.setdefault(entry.item.reason, entry.item)
            continue
        rows, weight = rows + 1, weight + entry.weight + 1
        first += [entry.item] if rows <= _SHOWN else []
        if rows <= _SAMPLE:  # Reservoir sampling: each entry is equally likely to be kept.
            sample.append(entry)
        elif (place := draws.randrange(rows)) < _SAMPLE:
            sample[place] = entry
    seconds, size, tried = _convert_sample(sample, settings, examples)
    scale = weight / tried if tried else 0
    return Estimate(
        format=choice.format,
        reading=str(choice),
        rows=rows,
        first=tuple(first),
        rejected=dict(rejected),
        examples=tuple(examples.values()),
        notes=dict(+choice.source.notes),
        seconds=seconds * scale,
        bytes=round(size * scale),
    )


def _convert_sample(
    sample: list[Admitted], settings: Settings, examples: dict[str, Rejection]
) -> tuple[float, int, int]:
    """The sample's seconds, stored bytes, and weight. It stops after an hour of audio."""
    seconds, size, weight = 0.0, 0, 0
    with closing(RecordMaker(settings, None)) as maker:
        for entry in sample:
            assert isinstance(entry.item, Utterance)
            weight += entry.weight + 1
            try:
                for record in maker.records(entry.item):
                    arrays = stored_arrays(record, settings.codec)
                    size += sum(map(len, encode(record, arrays, settings.codec)))
                    seconds += len(arrays.get("audio", ())) / (record.sample_rate or 1)
            except RejectedError as error:
                examples.setdefault(error.reason, error.at(entry.item.id, entry.item.where))
            if seconds > 3600:
                break
    return seconds, size, weight
