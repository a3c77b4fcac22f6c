"""A new corpus from the records of another. `convert` and `segment` both work this way.

A task lists positions in the source, and its worker reads those records itself.
"""

import dataclasses
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import soundfile

from jaxtts_data.base.audio import PART_SAMPLES, Array, in_parts
from jaxtts_data.base.digest import digest, digest64
from jaxtts_data.base.errors import DamageError, OptionError
from jaxtts_data.converters.pipeline.admission import admit
from jaxtts_data.converters.pipeline.destination import Destination
from jaxtts_data.converters.pipeline.settings import Settings
from jaxtts_data.converters.pipeline.summary import Totals
from jaxtts_data.converters.pipeline.tasks import Admitted, ShardTask
from jaxtts_data.converters.pipeline.worker import TaskRecords
from jaxtts_data.converters.utterance import Item, RejectedError, Utterance
from jaxtts_data.corpus import arrivals, columns, names, provenance, staleness
from jaxtts_data.corpus.commit import Beside, commit
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder, merge
from jaxtts_data.corpus.methods import EARLIER_AUDIO, method
from jaxtts_data.corpus.record import LABELS, Codec, Record
from jaxtts_data.corpus.selection import RECORDING
from jaxtts_data.corpus.shard_writer import AttachedWriter, Encoded, NewShard, ShardWriter
from jaxtts_data.corpus.view import View
from jaxtts_data.storage.location import Claim

POSITION = "position"
"""A task's utterances are outlines: a record's labels, and its position in this one field."""

_AUDIO = (columns.hash_column("audio"), "sample_rate")


@dataclass(frozen=True)
class Rewriting:
    """A corpus as the `Origin` of another. It is sent to the workers.

    Attributes:
        work: Names the work and its options.
        items: Runs in a worker, and gives what one record becomes. It takes the source, the
            record's outline, and a folder for temporary files.
        cuts: Whether a record becomes several, with ids such as `id#0000`. If not, it keeps
            its attached arrays and its provenance, and the corpus its metadata and shared arrays.
    """

    source: View
    work: str
    items: Callable[[View, Utterance, Path | None], Iterable[Item]]
    cuts: bool = False

    def __post_init__(self) -> None:
        if not len(self.source):
            raise OptionError("The source has no records. Check what was selected from it.")

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(part.folder.location) for part in self.source.parts))

    @property
    def job(self) -> str:
        indexes = [part.folder.manifest.index.checksum for part in self.source.parts]
        return digest(self.work, self.source.fingerprint, indexes)

    @property
    def notes(self) -> Counter[str]:
        return Counter()

    def admit(self, settings: Settings, base: Folder | None) -> Iterator[Admitted]:
        self._kept(base)  # It refuses what cannot be joined, before any work is done.
        # `admit` keeps the ids of pieces free whenever it is told of any length for them.
        settings = dataclasses.replace(settings, piece_seconds=1) if self.cuts else settings
        admitted, stamps = admit(self._outlines(), settings, base), (digest64(self.job),)
        for entry, size in zip(admitted, stored_sizes(self.source), strict=True):
            yield Admitted(entry.item, entry.weight + int(size), stamps)

    def expand(self, outline: Utterance, scratch: Path | None) -> Iterator[Item]:
        try:
            yield from self.items(self.source, outline, scratch)
        except DamageError as error:
            raise RejectedError("damaged", str(error)) from None

    def write(self, task: ShardTask) -> dict[str, Any]:
        """Attached arrays stay apart, so that `compute` and `attach` can still replace them."""
        parts = () if self.cuts else self.source.parts
        attached = {name for part in parts for name in part.folder.manifest.attached}
        own = ShardWriter(task.folder, task.items.parent, task.stem)
        others = AttachedWriter(task.folder, task.items.parent, f"{task.stem}-attached")
        positions, pieces, levelled = [], [], []
        owners, seconds = defaultdict[str, list[int]](list), defaultdict[int, float](float)
        with closing(TaskRecords(task, self.expand)) as made:
            for outline, record in made:
                position = outline.fields[POSITION]
                positions.append(position)
                pieces.append(record.id != outline.id)
                levelled.append(made.levelled)
                if record.id == outline.id:
                    record = self._without_stale(record, position, made)
                elif not self.cuts:
                    record, seconds[position] = self._as_piece(record, position, seconds[position])
                arrays = dict(record.arrays)
                for name in attached.intersection(arrays):
                    others.add(record.id, name, arrays.pop(name))
                    owners[name].append(position)
                record = dataclasses.replace(record, arrays=arrays)
                own.add(Encoded.of_record(record, task.settings.codec))
        if not positions:
            return made.result([])
        more = {"positions": positions, "attached": others.finish(), "owners": dict(owners)}
        more |= {"pieces": pieces, "levelled": levelled}
        return made.result([own.finish().to_json() | more])

    def commit(self, to: Destination, totals: Totals, command: str) -> None:
        self._kept(to.base).commit(to.claim, totals, self.source, command)

    def _without_stale(self, record: Record, position: int, made: TaskRecords) -> Record:
        """A whole record without the fields that its new audio has made stale."""
        folder, there = self.source.locate(position)
        rate = folder.index.cell("sample_rate", there)
        if not folder.manifest.computed or (record.sample_rate == rate and not made.levelled):
            return record
        values: dict[str, Any] = {**record.labels, **record.fields}
        change = staleness.NewAudio(rate, record.sample_rate, made.levelled)
        for name in staleness.lost_by(change, folder, there):
            if name in values or name in record.arrays:
                made.notes[f"stale_{name}"] += 1
            values = columns.edited(values, staleness.removal(name))
        labels = {label: values.pop(label) for label in LABELS}
        return dataclasses.replace(record, **labels, fields=values)

    def _as_piece(self, record: Record, position: int, start: float) -> tuple[Record, float]:
        """A piece that starts at this second of its record, and the second at which it ends."""
        assert record.audio is not None
        end = start + len(record.audio) / record.sample_rate
        whole = staleness.of_the_whole(self.source.locate(position)[0])
        fields = {name: value for name, value in record.fields.items() if name not in whole}
        if is_segment(fields):
            fields |= {"start": fields["start"] + start, "end": fields["start"] + end}
        return dataclasses.replace(record, fields=fields), end

    def _kept(self, base: Folder | None) -> "_Kept":
        return _Kept(None if self.cuts else self.source, base)

    def _outlines(self) -> Iterator[Utterance]:
        table = pa.table({label: self.source.column(label) for label in LABELS})
        rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
        for position, labels in enumerate(rows):
            labels["text"] = "" if self.cuts else labels["text"]
            yield Utterance(**labels, fields={POSITION: position}, where=f"record {labels['id']}")


def codec_of(corpus: Corpus) -> Codec:
    """The quickest codec that loses none of a corpus's samples."""
    return "float32" if corpus.arrays.get("audio") == np.float32 else "pcm16"


def whole_record(source: View, outline: Utterance, scratch: Path | None) -> Iterator[Utterance]:
    """Gives one utterance, with all of the record. It is good until the iterator goes on."""
    position = outline.fields[POSITION]
    folder, there = source.locate(position)
    stored = [
        name
        for name in folder.manifest.arrays
        if name != "audio" and folder.index.cell(columns.hash_column(name), there) is not None
    ]
    arrays = {name: source.find(position, name).read() for name in stored}
    utterance = outline.replace(arrays=arrays, fields=fields_of(source, position))
    if not (rate := source.cell("sample_rate", position)):
        yield utterance
        return
    audio = source.find(position, "audio")
    if audio.shape[0] <= PART_SAMPLES:
        yield utterance.replace(audio=audio.read(), sample_rate=rate)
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


def is_segment(fields: Mapping[str, Any]) -> bool:
    """Whether a record's fields say where it lies in a recording, as those of `segment` do."""
    return RECORDING in fields and isinstance(fields.get("start"), float)


def stored_sizes(source: View) -> Array:
    """About how many bytes each record holds, going by its arrays' first and last axes."""
    sizes = np.zeros(len(source), np.int64)
    for name, dtype in source.arrays.items():
        first, last = (source.lengths(name, axis=axis) for axis in (0, -1))
        sizes += dtype.itemsize * last * np.where(first == last, 1, first)
    return sizes


class _Kept:
    """What a corpus keeps beside its records when it is written again, and the commit of that.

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
        methods = ({name: method(how) for name, how in m.items()} for m in made)
        merge("computed output", methods)
        self._computed = {name: dict(how) for entries in made for name, how in entries.items()}
        self._source, self._sources = source, sources

    @cached_property
    def _earlier(self) -> pa.Table:
        """The source's provenance, and the hashes and rates of its audio."""
        wanted = [*_AUDIO, *(c for n in self._computed for c in provenance.schema(n).names)]
        present = [name for name in wanted if any(name in f.index.names for f in self._sources)]
        return pa.table({name: self._source.column(name) for name in present if self._source})

    def commit(self, claim: Claim, totals: Totals, source: View, command: str) -> None:
        base, written = self._base, totals.written
        came = {name: source.column(name) for name in arrivals.COLUMNS if source.stores(name)}
        attached = {n: list(files) for n, files in base.manifest.attached.items()} if base else {}
        shards = [{n: NewShard.from_json(s) for n, s in w["attached"].items()} for w in written]
        rows = {columns.row_column(name): pa.int64() for each in shards for name in each}

        def complete(number: int, section: pa.Table) -> pa.Table:
            positions, owners = written[number]["positions"], written[number]["owners"]
            for name, new in shards[number].items():
                cells = new.attach_after(attached.setdefault(name, []), claim.folder)
                cells = cells.take(pc.index_in(pa.array(positions), pa.array(owners[name])))
                for column in cells.column_names:
                    section = section.append_column(column, cells[column])
            for column, cells in came.items():
                section = section.append_column(column, cells.take(positions))
            wholes = pa.array(np.array(positions), mask=np.array(written[number]["pieces"]))
            return self._with_provenance(section, wholes, written[number]["levelled"])

        beside = Beside(
            shards=[new for each in shards for new in each.values()],
            schemas=[self._earlier.schema, pa.schema(rows), pa.table(came).schema],
            complete=complete,
            attached=attached,
            computed=self._computed,
        )
        commit(
            claim,
            totals.shards,
            rejected=totals.rejections(),
            shared=self._shared,
            metadata=self._metadata,
            base=base,
            beside=beside,
            ids={label: source.names(label) for label in names.LABELS},
            command=command,
        )

    def _with_provenance(
        self, section: pa.Table, positions: pa.Array, levelled: list[bool]
    ) -> pa.Table:
        """A piece's position is null. If a value outlasts new audio, the manifest says that."""
        if not (self._computed and self._earlier.num_columns):
            return section
        earlier = self._earlier.take(positions)
        audio, changed = columns.hash_column("audio"), np.zeros(len(section), bool)
        if audio in section.column_names and audio in earlier.column_names:
            changed = np.array(pc.not_equal(section[audio], earlier[audio]).fill_null(False))
        cells = dict(zip(section.column_names, section.columns, strict=True))
        cells |= {name: earlier[name] for name in earlier.column_names if name not in _AUDIO}
        if changed.any():
            rates = (table["sample_rate"].fill_null(0).to_pylist() for table in (earlier, section))
            changes, vouched = list(map(staleness.NewAudio, *rates, levelled)), {}
            for name, how in self._computed.items():
                holds = np.array([staleness.survives(name, how, change) for change in changes])
                vouched[name] = changed & holds & ("audio" in how["reads"])
                if (
                    vouched[name] & provenance.is_set(earlier, provenance.inputs_column(name))
                ).any():
                    how[EARLIER_AUDIO] = True
            cells |= staleness.judge(pa.table(cells), self._computed, vouched)[0]
        return pa.table(cells)
