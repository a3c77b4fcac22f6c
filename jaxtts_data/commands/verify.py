"""`verify`: every checksum, and the index against every record."""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data import jobs
from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError, InputError
from jaxtts_data.base.wording import as_lines, counted, one_line, some_of
from jaxtts_data.corpus import columns
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.corpus.folder import Folder
from jaxtts_data.corpus.manifest import MANIFEST, REMAKE_TABLE, RESTORE, File, Manifest
from jaxtts_data.corpus.record import LABELS, Record
from jaxtts_data.corpus.scope import Scope
from jaxtts_data.corpus.shard import RecordDamageError
from jaxtts_data.storage.disk import StrPath
from jaxtts_data.storage.location import Location, overlapped

_ONLY_EARLIER = " Only earlier versions need it, and `jaxtts-data prune` gives those up."


@dataclass(frozen=True)
class Verification:
    """What `verify` found.

    Attributes:
        files, records: How many were checked.
        problems: One sentence for each thing that is wrong. It names the file or the record.
        damaged_ids: The records that cannot be read, or are not what the index says.
    """

    path: Path | Location
    files: int
    records: int
    problems: tuple[str, ...]
    damaged_ids: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        if self.ok:
            checked = f"{counted(self.files, 'file')} and {counted(self.records, 'record')}"
            return one_line(f"{self.path} is sound: {checked} checked.")
        lines = [f"{self.path} is damaged.", *(f"  {problem}" for problem in self.problems)]
        if self.damaged_ids:
            lost = counted(len(self.damaged_ids), "record")
            lines.append(f"{lost} of {self.records:,} affected: {some_of(self.damaged_ids)}.")
        has_bad_table = any(".table" in problem for problem in self.problems)
        return as_lines([*lines, *[REMAKE_TABLE] * has_bad_table, RESTORE])


def verify(corpus: Corpus | StrPath, *, progress: bool = False) -> Verification:
    """Checks the files of every version, and every record of the newest.

    Damage is in the result, and is not raised.

    Args:
        corpus: A corpus's folder or URL, or a `Corpus`. Of a selection, only its records are read,
            and no shard's checksum is checked.

    Raises:
        CorpusError: if there is no finished corpus at this path, or the drive fails.
    """
    scope = Scope(corpus, "verify")
    location = scope.location
    try:
        manifest = Manifest.read(location)
    except DamageError as error:
        return Verification(location.for_users(), 1, 0, (str(error).removesuffix(RESTORE).strip(),))
    files = manifest.files_of_all_versions
    if not scope.is_whole:
        files = manifest.small_files
    with jobs.run(
        map(jobs.Task, files),
        functools.partial(_file_fault, location.absolute()),
        workers=jobs.workers_for(sum(file.bytes for file in files)),
        progress="Checking files" if progress else None,
    ) as finished:
        faults = {file.path: fault for file, fault, _ in finished}
    newest = {file.path for file in manifest.files}
    problems = [
        f"{name} {fault}.{'' if name in newest else _ONLY_EARLIER}"
        for name, fault in faults.items()
        if fault
    ]
    damaged: list[_Damage] = []
    records = manifest.index.records
    if not any(faults[file.path] for file in (manifest.index, *manifest.names.values())):
        folder = Folder(location)
        problems += _manifest_faults(folder)
        chosen = scope.chosen(folder)
        records = int(chosen.sum())
        size = sum(shard.bytes for shard in manifest.all_shards) * records // len(chosen)
        # A cached copy may stand only for a shard that was just found sound.
        doubted = [shard for shard in manifest.all_shards if faults.get(shard.path) != ""]
        with jobs.run(
            _tasks(folder, chosen),
            _damage_in_section,
            setup=lambda: folder.uncached(doubted),
            workers=jobs.workers_for(size),
            progress="Checking records" if progress else None,
        ) as finished:
            damaged = [damage for _, found, _ in finished for damage in found]
    # A missing shard is one problem, and not one for each of its records.
    for cause, group in itertools.groupby(damaged, lambda damage: damage.cause):
        problems.append(f"{cause}: {some_of([damage.id for damage in group], 3)}.")
    ids = tuple(damage.id for damage in damaged)
    return Verification(location.for_users(), len(faults) + 1, records, tuple(problems), ids)


class _Damage(NamedTuple):
    id: str
    cause: str


def _file_fault(folder: Location, file: File) -> str:
    try:
        size, checksum = (folder / file.path).measure(file.checksum)
    except FileNotFoundError:
        return "is missing"
    if size != file.bytes:
        return f"has {size:,} bytes instead of {file.bytes:,}"
    return "" if checksum == file.checksum else "has a wrong checksum"


def _manifest_faults(folder: Folder) -> list[str]:
    fingerprint, indexed = hashlib.sha256(), sum(folder.index.section_sizes)
    for table in folder.index.sections():
        fingerprint.update(columns.content_hashes(table).tobytes())
    stored = sum(shard.records for shard in folder.manifest.shards)
    if not indexed == stored == len(folder):
        return [f"The index has {indexed:,} records, but {MANIFEST} lists {stored:,}."]
    if fingerprint.hexdigest() != folder.manifest.fingerprint:
        return [f"The index does not match the fingerprint in {MANIFEST}."]
    return []


def _tasks(folder: Folder, chosen: Array) -> Iterator[jobs.Task[tuple[int, Array]]]:
    """Each is a section of the index, and the places in it of the records to read."""
    start, stored = 0, chosen[: sum(shard.records for shard in folder.manifest.shards)]
    for section, size in enumerate(folder.index.section_sizes):
        if len(places := np.flatnonzero(stored[start : start + size])):
            yield jobs.Task((section, places), len(places))
        start += size


def _damage_in_section(folder: Folder, task: tuple[int, Array]) -> list[_Damage]:
    """Reads the records, and compares each with its cells."""

    def check(numbered: tuple[int, dict[str, Any]]) -> _Damage | None:
        position, cells = numbered
        try:
            stored = folder.read_sparingly(position, cells["num_samples"])
            column = _differing_column(stored, cells, folder.manifest.arrays)
        except RecordDamageError as error:
            return _Damage(cells["id"], f"Cannot be read from {error.file} ({error.cause})")
        except (InputError, TypeError, KeyError):
            return _Damage(cells["id"], "Not a valid record")
        return (
            _Damage(cells["id"], f"The record and the index disagree on {column}")
            if column
            else None
        )

    section, places = task
    positions = sum(folder.index.section_sizes[:section]) + places
    rows = folder.index.section(section).take(places).to_pylist()
    numbered = zip(positions.tolist(), rows, strict=True)
    return list(filter(None, overlapped(check, numbered, folder.reads_at_once)))


def _differing_column(
    stored: dict[str, Any], row: Mapping[str, Any], names: Mapping[str, str]
) -> str | None:
    arrays = {name: stored.pop(name) for name in names if name in stored}
    labels = {name: stored.pop(name) for name in LABELS}
    record = Record(**labels, sample_rate=stored.pop("sample_rate", 0), fields=stored)
    expected = columns.describe_record(record, arrays)
    expected[columns.LABEL_HASH] = columns.stored_label_hash(labels | stored)
    for column, cell in row.items():
        value = expected.get(column)
        # A field of mixed types is widened in the index. Its hash still covers it.
        widened = column in stored and value is not None and type(value) is not type(cell)
        same = value == cell or (value != value and cell != cell)  # NaN is a value here.
        if not (same or widened or not columns.follows_from_record(column)):
            return column.lstrip("_")
    return None
