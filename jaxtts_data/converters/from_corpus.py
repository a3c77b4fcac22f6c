"""A corpus as the source of `convert`: its records again, at another rate or with another codec."""

import itertools
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from jaxtts_data.base.audio import PART_SAMPLES, Array, in_parts
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.corpus.computed import computed
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.parts import read_part
from jaxtts_data.corpus.view import View
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.locating import locate
from jaxtts_data.files.location import Location
from jaxtts_data.store import columns
from jaxtts_data.store.manifest import INDEX, MANIFEST
from jaxtts_data.store.new_shard import Encoded
from jaxtts_data.store.record import LABELS, Codec
from jaxtts_data.store.stored_array import StoredArray, read_whole

from .options import flag
from .pipeline.records import RecordMaker
from .pipeline.run import Run
from .pipeline.settings import Settings
from .rewriting import POSITION, Rewriting, outlines, rewrite, stored_sizes
from .summary import Summary
from .utterance import Utterance

_SHOWN, _SAMPLE, _SAMPLE_SECONDS = 5, 48, 30


def source_corpus(
    src: StrPath | Corpus, format: str | None, options: Mapping[str, Any]
) -> Corpus | None:
    """The corpus that `src` is, or None if it is files for a reader."""
    if not isinstance(src, Corpus):
        if not all((locate(src) / name).exists() for name in (MANIFEST, INDEX)):
            return None
        src = Corpus(src)
    given = {"format": None if format == "corpus" else format, **options}
    if unused := [flag(name) for name, value in given.items() if value is not None]:
        raise OptionError(f"The source is a converted corpus, so leave out {', '.join(unused)}.")
    return src


def codec_of(corpus: Corpus) -> Codec:
    """The quickest codec that loses none of a corpus's samples."""
    return "float32" if corpus.arrays.get("audio") == np.float32 else "pcm16"


def convert_corpus(corpus: Corpus, folder: Location, settings: Settings, run: Run) -> Summary:
    for name, output in computed(corpus.view).items():
        for label in {"language", "speaker", "split"}.intersection(output.reads):
            if getattr(settings, label) and "" in corpus.column(label).unique().to_pylist():
                raise OptionError(
                    f"{name!r} was computed from the {label}, which --{label} would change. "
                    "Leave it out, and set it afterwards with `jaxtts-data edit`."
                )
    work = Rewriting(corpus.view, "convert", "Converting", whole_record)
    return rewrite(work, folder, settings, run)


def estimate_corpus(corpus: Corpus, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of `dry_run`'s answer. `given` holds those of `Settings` that were passed."""
    settings = Settings(**{**given, "codec": given.get("codec") or codec_of(corpus)})
    view, sizes, first = corpus.view, stored_sizes(corpus.view), []
    for entry in itertools.islice(outlines(view, settings, None), _SHOWN):
        if isinstance(entry.item, Utterance):
            fields = fields_of(view, entry.item.fields[POSITION])
            first.append(entry.item.replace(fields=fields))
    seconds = corpus.column("duration").to_numpy()
    of_audio = 0.0
    if seconds.any():
        of_audio = seconds.sum() * _bytes_a_second(view, np.flatnonzero(seconds), settings)
    return {
        "format": "corpus",
        "reading": f"Reading a converted corpus of {counted(len(corpus), 'record')}.",
        "rows": len(corpus),
        "first": tuple(first),
        "rejected": {},
        "examples": (),
        "notes": {},
        "seconds": float(seconds.sum()),
        "bytes": round(of_audio + sum(s.sum() for name, s in sizes.items() if name != "audio")),
    }


def _bytes_a_second(source: View, positions: Array, settings: Settings) -> float:
    """Measured by converting the start of a few records."""
    size = seconds = 0.0
    with closing(RecordMaker(settings, None)) as maker:
        for position in positions[:: -(-len(positions) // _SAMPLE)].tolist():
            rate = source.cell("sample_rate", position)
            audio = read_part(source.find(position, "audio"), 0, _SAMPLE_SECONDS * rate)
            seconds += len(audio) / rate
            for record in maker.records(Utterance("sample", audio=audio, sample_rate=rate)):
                size += sum(map(len, Encoded.of_record(record, settings.codec).entries))
    return size / seconds


def whole_record(source: View, outline: Utterance, scratch: Path | None) -> Iterator[Utterance]:
    """Gives one utterance, with all of the record. It is good until the iterator goes on."""
    position = outline.fields[POSITION]
    folder, there = source.locate(position)
    names = [
        name
        for name in folder.manifest.arrays
        if name != "audio" and folder.index.cell(columns.hash_column(name), there) is not None
    ]
    arrays = {name: read_whole(source.find(position, name)) for name in names}
    utterance = outline.replace(arrays=arrays, fields=fields_of(source, position))
    if not (rate := source.cell("sample_rate", position)):
        yield utterance
        return
    audio = source.find(position, "audio")
    if not isinstance(audio, StoredArray) or audio.shape[0] <= PART_SAMPLES:
        yield utterance.replace(audio=read_whole(audio), sample_rate=rate)
        return
    # The pipeline reads a file a part at a time. RF64 is WAV without its limit of 4 GB.
    subtype = "PCM_16" if audio.dtype == np.int16 else "FLOAT"
    with tempfile.NamedTemporaryFile(dir=scratch) as file:
        with soundfile.SoundFile(file.name, "w", rate, 1, subtype, format="RF64") as sound:
            for part in in_parts(audio.read, 0, audio.shape[0]):
                sound.write(part)
        yield utterance.replace(audio=Path(file.name))


def fields_of(source: View, position: int) -> dict[str, Any]:
    """A record's fields with their own types, which the index does not keep."""
    folder, there = source.locate(position)
    record = folder.read_own(there, ())
    return {name: value for name, value in record.items() if name not in (*LABELS, "sample_rate")}
