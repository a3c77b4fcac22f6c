"""A new corpus from the records of another. `convert` and `segment` both work this way.

A task lists positions in the source, and its worker reads those records itself.
"""

import dataclasses
import functools
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from jaxtts_data.base.audio import PART_SAMPLES, Array, in_parts
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import DamageError, OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.converters.options import flag
from jaxtts_data.converters.pipeline.admission import Admitted, admit
from jaxtts_data.converters.pipeline.destination import Destination
from jaxtts_data.converters.pipeline.records import RecordMaker
from jaxtts_data.converters.pipeline.run import Steps, run_steps
from jaxtts_data.converters.pipeline.settings import Run, Settings
from jaxtts_data.converters.pipeline.summary import Summary, Totals
from jaxtts_data.converters.pipeline.tasks import ShardTask
from jaxtts_data.converters.utterance import Item, RejectedError, Rejection, Utterance
from jaxtts_data.corpus import columns, provenance
from jaxtts_data.corpus.commit import Beside, commit
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder, merge
from jaxtts_data.corpus.manifest import INDEX, MANIFEST, File
from jaxtts_data.corpus.overview import EARLIER_AUDIO
from jaxtts_data.corpus.provenance import computed
from jaxtts_data.corpus.record import LABELS, Codec
from jaxtts_data.corpus.shard import StoredArray, read_whole
from jaxtts_data.corpus.shard_writer import Encoded, NewShard, encode_attached, write_shard
from jaxtts_data.corpus.view import View, read_part
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Claim, Location
from jaxtts_data.storage.urls import locate

# What a corpus keeps beside its records when it is written again, and the commit that keeps it.
# Attached arrays stay in shards of their own, so that `compute` and `attach` can still replace
# them.

_AUDIO_HASH = columns.hash_column("audio")


class Written(NamedTuple):
    """A shard of records, and a shard for each array that is attached to some of them.

    Attributes:
        positions: Where each record was in the source.
        owners: For each attached array, those of the `positions` that have it.
    """

    own: NewShard
    positions: list[int]
    attached: dict[str, NewShard]
    owners: dict[str, list[int]]

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Written":
        attached = {name: NewShard.from_json(new) for name, new in values["attached"].items()}
        return Written(NewShard.from_json(values), values["positions"], attached, values["owners"])

    def to_json(self) -> dict[str, Any]:
        attached = {name: new.to_json() for name, new in self.attached.items()}
        more = {"positions": self.positions, "attached": attached, "owners": self.owners}
        return self.own.to_json() | more

    def is_in(self, folder: Location) -> bool:
        return all(new.is_in(folder) for new in (self.own, *self.attached.values()))


def attached_names(source: View) -> set[str]:
    return {name for part in source.parts for name in part.folder.manifest.attached}


class Kept:
    """Making one refuses a source that cannot be joined with `base`, before any work is done.

    Args:
        source: The corpus whose records are kept whole, or None if they are cut up.
        base: The corpus that is appended to.
    """

    def __init__(self, source: View | None, base: Folder | None) -> None:
        self._base = base
        sources = [part.folder for part in source.parts] if source else []
        folders = [base, *sources] if base else sources
        self._metadata = merge("metadata", (folder.manifest.metadata for folder in folders))
        self._shared = merge("shared array", (folder.shared for folder in folders))
        made = [folder.manifest.computed for folder in folders]
        methods = ({name: provenance.method(how) for name, how in m.items()} for m in made)
        merge("computed output", methods)
        self._computed = {name: dict(how) for entries in made for name, how in entries.items()}
        wanted = [_AUDIO_HASH, *(c for n in self._computed for c in provenance.schema(n).names)]
        present = [name for name in wanted if any(name in f.index.names for f in sources)]
        self._earlier = pa.table({name: source.column(name) for name in present} if source else {})

    def commit(
        self, claim: Claim, written: Sequence[Written], rejected: Iterable[Mapping[str, str]]
    ) -> None:
        base = self._base
        attached = {n: list(files) for n, files in base.manifest.attached.items()} if base else {}
        rows = {columns.row_column(name): pa.int64() for each in written for name in each.attached}

        def complete(number: int, section: pa.Table) -> pa.Table:
            section = _with_attached(section, claim.folder, written[number], attached)
            return self._with_provenance(section, written[number].positions)

        beside = Beside(
            shards=[new for each in written for new in each.attached.values()],
            schemas=[self._earlier.schema, pa.schema(rows)],
            complete=complete,
            attached=attached,
            computed=self._computed,
        )
        commit(
            claim,
            [each.own for each in written],
            rejected=rejected,
            shared=self._shared,
            metadata=self._metadata,
            base=base,
            beside=beside,
        )

    def _with_provenance(self, section: pa.Table, positions: list[int]) -> pa.Table:
        """Values that were up to date stay so. If their audio changed, the manifest says that."""
        if not (self._computed and self._earlier.num_columns):
            return section
        earlier = self._earlier.take(positions)
        cells = {name: earlier[name] for name in earlier.column_names if name != _AUDIO_HASH}
        changed = np.zeros(len(section), bool)
        if _AUDIO_HASH in section.column_names:
            changed = np.array(
                pc.not_equal(section[_AUDIO_HASH], earlier[_AUDIO_HASH]).fill_null(False)
            )
        for name, how in self._computed.items():
            inputs, stale = provenance.inputs_column(name), provenance.stale_column(name)
            moved = (
                changed & provenance.is_set(earlier, inputs) & ~provenance.is_set(earlier, stale)
            )
            if "audio" in how["reads"] and moved.any():
                hashes = provenance.input_hashes(section, how["reads"])
                cells[inputs] = pc.if_else(moved, hashes, cells[inputs])
                how[EARLIER_AUDIO] = True
        return pa.table(dict(zip(section.column_names, section.columns, strict=True)) | cells)


def _with_attached(
    section: pa.Table, folder: Location, each: Written, attached: dict[str, list[File]]
) -> pa.Table:
    """A section of the index with its attached arrays' cells. Their shards join `attached`."""
    for name, new in each.attached.items():
        cells, files = new.open_index(folder).read(), attached.setdefault(name, [])
        rows = sum(file.records for file in files) + np.arange(len(cells))
        files.append(new.shard)
        cells = cells.append_column(columns.row_column(name), pa.array(rows, pa.int64()))
        cells = cells.take(pc.index_in(pa.array(each.positions), pa.array(each.owners[name])))
        for column in cells.column_names:
            section = section.append_column(column, cells[column])
    return section


POSITION = "position"
"""The one field of the utterances that `outlines` gives: the record's position in the source."""


@dataclass(frozen=True)
class Rewriting:
    """What to make of a corpus.

    Attributes:
        job: Names the work and its options, so that only the same work is resumed.
        verb: For the progress bar.
        items: Runs in a worker, and gives what one record becomes. It takes the source, one of
            the `outlines`, and a folder for temporary files.
        cuts: Whether a record becomes several, with ids such as `id#0000`. If not, it keeps
            its attached arrays and its provenance, and the corpus its metadata and shared arrays.
    """

    source: View
    job: str
    verb: str
    items: Callable[[View, Utterance, Path], Iterable[Item]]
    cuts: bool = False


def rewrite(work: Rewriting, folder: Location, settings: Settings, run: Run) -> Summary:
    """Writes the new corpus. After an interruption, the same call keeps the finished shards."""
    if not len(work.source):
        raise OptionError("The source has no records. Check what was selected from it.")
    for part in work.source.parts:
        if Path(part.folder.location).resolve().is_relative_to(Path(folder).resolve()):
            raise OptionError(f"The source is, or is inside, {folder}. Pass another DST.")
    indexes = [part.folder.manifest.index.checksum for part in work.source.parts]
    job = digest(work.job, work.source.fingerprint, indexes)
    kept: Kept

    def admit_outlines(base: Folder | None) -> Iterator[Admitted]:
        nonlocal kept
        kept = Kept(None if work.cuts else work.source, base)
        entries = outlines(work.source, settings, base, cuts=work.cuts)
        return (dataclasses.replace(entry, stamps=(digest64(job),)) for entry in entries)

    def commit(to: Destination, totals: Totals) -> None:
        kept.commit(to.claim, list(map(Written.from_json, totals.written)), totals.rejections())

    write = functools.partial(_write_task, work)
    steps = Steps(job, work.verb, admit_outlines, write, _is_still_in, commit)
    inputs = dict.fromkeys(str(part.folder.location) for part in work.source.parts)
    summary = run_steps(steps, folder, settings, run)
    return dataclasses.replace(summary, format="corpus", inputs=tuple(inputs))


def outlines(
    source: View, settings: Settings, base: Folder | None, *, cuts: bool = False
) -> Iterator[Admitted]:
    """Each record's labels, position and size, from the index. `base` is what is appended to."""

    def utterances() -> Iterator[Utterance]:
        batches = pa.table({label: source.column(label) for label in LABELS}).to_batches(10_000)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        for position, labels in enumerate(rows):
            labels["text"] = "" if cuts else labels["text"]
            yield Utterance(**labels, fields={POSITION: position}, where=f"record {labels['id']}")

    # `admit` keeps the ids of pieces free whenever it is told of any length for them.
    settings = dataclasses.replace(settings, piece_seconds=1) if cuts else settings
    admitted = admit(utterances(), settings, base)
    sizes = sum(stored_sizes(source).values(), np.zeros(len(source), np.int64))
    for entry, size in zip(admitted, sizes, strict=True):
        yield dataclasses.replace(entry, weight=entry.weight + int(size))


def stored_sizes(source: View) -> dict[str, Array]:
    """About how many bytes of each array each record holds, going by its first and last axis."""
    sizes = {}
    for name, dtype in source.arrays.items():
        first, last = (source.lengths(name, axis=axis) for axis in (0, -1))
        sizes[name] = dtype.itemsize * last * np.where(first == last, 1, first)
    return sizes


def _write_task(work: Rewriting, task: ShardTask) -> dict[str, Any]:
    """Runs in a worker. Returns JSON values: `shards`, `seconds`, `notes` and `rejections`."""
    rejections: list[Rejection] = []
    scratch, seconds = task.items.parent, 0.0
    maker = RecordMaker(task.settings, scratch)

    attached = set() if work.cuts else attached_names(work.source)
    positions: list[int] = []
    owners = defaultdict[str, list[int]](list)

    def stored(outline: Utterance) -> Iterator[Encoded]:
        nonlocal seconds
        for item in work.items(work.source, outline, scratch):
            if isinstance(item, Rejection):
                rejections.append(item)
                continue
            for record in maker.records(item):
                seconds += 0 if record.audio is None else len(record.audio) / record.sample_rate
                positions.append(outline.fields[POSITION])
                for name in attached.intersection(record.arrays):
                    owners[name].append(positions[-1])
                own = {name: a for name, a in record.arrays.items() if name not in attached}
                yield Encoded.of_record(
                    dataclasses.replace(record, arrays=own), task.settings.codec
                )

    def all_stored() -> Iterator[Encoded]:
        for item in task.read_items():
            if isinstance(item, Rejection):
                rejections.append(item)
                continue
            try:
                yield from stored(item)
            except RejectedError as error:
                rejections.append(error.at(item.id, item.where))
            except DamageError as error:
                rejections.append(Rejection(item.id, "damaged", item.where, str(error)))

    shards = []
    with closing(maker):
        records = all_stored()
        if first := next(records, None):
            shard = write_shard(task.folder, scratch, task.stem, itertools.chain([first], records))
            others = {n: _write_attached(work.source, task, n, owners[n]) for n in sorted(owners)}
            shards.append(Written(shard, positions, others, dict(owners)).to_json())
    return {
        "shards": shards,
        "seconds": seconds,
        "notes": dict(maker.notes),
        "rejections": [vars(rejection) for rejection in rejections],
    }


def _write_attached(source: View, task: ShardTask, name: str, positions: list[int]) -> NewShard:
    entries = (
        encode_attached(name, source.cell("id", position), read_whole(source.find(position, name)))
        for position in positions
    )
    return write_shard(task.folder, task.items.parent, f"{task.stem}-attached", entries)


def _is_still_in(folder: Location, result: dict[str, Any]) -> bool:
    return all(Written.from_json(values).is_in(folder) for values in result["shards"])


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
